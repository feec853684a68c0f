// This view goes from a session to code: its commits, its pull requests, and its net change to each file.

import { get, sessionPath } from "./api.js";
import { fileDiff } from "./diff.js";
import { h, render } from "./dom.js";
import { createResource } from "./loading.js";
import { missingSession, statusMessage, whenLoaded } from "./messages.js";
import { keepScroll, link, sessionLink } from "./router.js";
import * as formatting from "./formatting.js";

const OPEN_FILES = 10;

export function open(main, { id = "", agent, scope }, signal) {
  const restoreScroll = keepScroll(main, signal);
  const work = createResource(load, draw, signal);

  async function load(requestSignal) {
    const { session } = await get(sessionPath(id), { agent, scope, limit: 1 }, requestSignal);
    const [changes, diff] = await Promise.all(["changes", "diff"].map((name) => get(`${sessionPath(id)}/${name}`, { agent, scope }, requestSignal)));
    return { session, changes, diff };
  }

  function draw() {
    render(main, h("div.page-content", {},
      h("div.controls", {}, h("h1", {}, "Changes")),
      work.error?.status === 404 ? missingSession() : whenLoaded(work, report),
    ));
    if (work.value) restoreScroll();
  }

  draw();
}

function report({ session, changes, diff }) {
  const panel = (title, items) => items.length > 0 && h("section.panel.changes", {}, h("h2", {}, title), items);
  const panels = [panel("Commits", commitList(changes)), panel("Pull requests", pullRequestList(changes)), panel("Changed files", fileList(changes, diff))];
  return [
    h("p.subject", {}, "Made by ", h("a", { href: sessionLink(session) }, h("bdi", {}, formatting.title(session)))),
    panels.some(Boolean) ? panels : statusMessage("Its transcript shows no change to any file."),
  ];
}

export function commitList({ commits, repository }) {
  return commits.map(({ commit, subject, found, description }) => {
    const name = h("code", {}, commit.slice(0, 8));
    const linked = found && repository ? h("a", { href: link("code", { folder: repository, rev: commit }) }, name) : name;
    return h("p.commit", { key: commit }, linked, " ", h("bdi", {}, subject), h("small", {}, ` ${description}`));
  });
}

// The server lets through only http and https addresses.
export const pullRequestList = ({ pullRequests }) => pullRequests.map((href) => h("p", {}, h("a", { href, rel: "noreferrer" }, href)));

function fileList({ files }, diff) {
  const diffs = new Map(diff.files.map((file) => [file.path, file.diff]));
  return files.map(({ path, deleted, edits }) => {
    const remark = deleted ? "deleted" : formatting.pluralize(edits, "edit") + (diffs.get(path) ? "" : ", which left no change");
    return fileDiff(path, remark, diffs.get(path) ?? "", files.length <= OPEN_FILES);
  });
}
