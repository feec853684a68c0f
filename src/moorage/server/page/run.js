// This view shows one run, and stops, resumes and merges it. Its tabs have its live screen and its changes.

import { access, get, post, subscribe } from "./api.js";
import { checkbox, field, reportDone, reportError, requireAccess, showForm } from "./dialogs.js";
import { fileDiff } from "./diff.js";
import { h, render } from "./dom.js";
import { createResource } from "./loading.js";
import { loadingMessage, statusMessage, whenLoaded } from "./messages.js";
import { currentRoute, link, sessionLink } from "./router.js";
import { createConsole } from "./run_console.js";
import { describeLimit, describeRun, statusBadge } from "./run_facts.js";
import * as formatting from "./formatting.js";

const RUN_POLL_MS = 1000;
const DIFF_POLL_MS = 4000;
const OPEN_FILES = 10;

export function open(main, { num = "" }, signal) {
  const path = `/v1/runs/${encodeURIComponent(num)}`;
  const listing = createResource((requestSignal) => get("/v1/runs", { all: true }, requestSignal), draw, signal, { everyMs: RUN_POLL_MS });
  let tab = null; // The open tab's name, its view, and the controller that stops its loading.
  let isResuming = false;

  async function act(action, body) {
    reportDone(await post(`${path}/${action}`, body));
    listing.schedule();
    tab?.refresh();
  }

  function stop(run) {
    const contents = h("p", {}, "Its agent is ended. Its work and its conversation stay, and you can resume it.");
    showForm({ title: `Stop run ${run.num} (${run.name})?`, verb: "Stop", isDangerous: true, contents, submit: () => act("stop") }, signal);
  }

  async function resume() {
    isResuming = true;
    draw();
    await act("resume").catch(reportError);
    isResuming = false;
    draw();
  }

  function merge(run) {
    const contents = [
      h("p", {}, `${run.branch} is merged into ${run.base}. If they conflict, ${run.base} is not changed.`),
      run.dirty && field("Commit message", h("input", { name: "commit", autocomplete: "off" }), "For the uncommitted work. Without a message, that is left out."),
      checkbox("Squash it into one commit", "squash"),
    ];
    const submit = ({ commit, squash }) => act("merge", { commit: commit?.trim() || null, squash: Boolean(squash) });
    showForm({ title: `Merge run ${run.num} (${run.name})?`, verb: "Merge", contents, submit }, signal);
  }

  function tabView(run) {
    if (!access.mayAct) return access.whyNot ? statusMessage("This page only reads.", `To see this run's screen and control it, ${access.whyNot.replace(/^this needs/, "it needs")}.`) : loadingMessage();
    const name = currentRoute().params.tab === "changes" ? "changes" : "screen";
    if (tab?.name !== name) {
      tab?.controller.abort();
      const controller = new AbortController();
      const create = name === "changes" ? createChanges : createConsole;
      tab = { name, controller, ...create(path, draw, AbortSignal.any([signal, controller.signal])) };
    }
    return h("div", { key: name }, tab.view(run));
  }

  function page({ runs }) {
    const run = runs.find((each) => String(each.num) === num);
    if (!run) return statusMessage("There is no such run.", "", h("a", { href: "#/runs" }, "List the runs"));
    document.title = `${run.name} · Moorage`;
    const isLive = ["active", "provisioning"].includes(run.state);
    const button = (name, action, more) => h("button", { key: name, onclick: () => requireAccess() && action(run), ...more }, name);
    const tabLink = (name, label) => h("a", { href: link("run", { num, tab: name }), "aria-current": currentRoute().params.tab === name && "page" }, label);
    return [
      h("div.controls", {},
        h("h1", {}, statusBadge(run), `${run.num} · ${run.name}`),
        run.workspace && run.base && button("Merge…", merge),
        isLive ? button("Stop…", stop) : button("Resume", resume, { class: "primary", disabled: isResuming }),
      ),
      run.task && h("p.subject", {}, h("bdi", {}, formatting.visible(run.task))),
      h("p.footnote", {}, describeRun(run), run.sessionId && ` · ${formatting.cost(run)}`),
      describeLimit(run) && h("p.warning", { role: "status" }, describeLimit(run)),
      h("div.tabs", {},
        tabLink(undefined, "Screen"),
        run.inGit && tabLink("changes", "Changes"),
        run.sessionId && h("a", { href: sessionLink({ id: run.sessionId, agent: run.agent }) }, "Conversation"),
      ),
      tabView(run),
      run.log.length > 0 && h("section.panel", {}, h("h2", {}, "Log"), run.log.map((line) => h("p.footnote", {}, `${formatting.dateTime(line.at)}: ${line.text}`))),
    ];
  }

  function draw() {
    if (!signal.aborted) render(main, h("div.page-content", {}, whenLoaded(listing, page)));
  }

  subscribe("access", draw, signal);
  draw();
  return (next) => {
    if (next.num === num) draw();
    return next.num === num;
  };
}

function createChanges(path, draw, signal) {
  const changes = createResource((requestSignal) => get(`${path}/diff`, {}, requestSignal), draw, signal, { everyMs: DIFF_POLL_MS });
  return { refresh: changes.schedule, view: () => whenLoaded(changes, fileList) };
}

function fileList({ base, files, patch, truncated }) {
  if (!files.length) return statusMessage(`No changes from ${base}.`);
  const diffs = patch.split(/^(?=diff --git )/m).filter(Boolean);
  const lines = (diff, sign) => diff.slice(Math.max(diff.indexOf("\n@@"), 0)).split("\n").filter((line) => line.startsWith(sign)).length;

  function file(diff) {
    const [header] = diff.split(/^@@/m);
    const path = (header.match(/^rename to (.*)/m) ?? header.match(/^diff --git "?a\/.* "?b\/(.*?)"?$/m))?.[1] ?? "";
    const kind = header.match(/^(new file|deleted file|rename from .*|Binary)/m)?.[1].toLowerCase();
    const counts = diff.includes("\n@@") && `+${lines(diff, "+")} −${lines(diff, "-")}`;
    return fileDiff(path, [kind, counts].filter(Boolean).join(", "), diff, diffs.length <= OPEN_FILES);
  }

  return h("section.panel.changes", {},
    h("p.footnote", {}, `${formatting.pluralize(files.length, "file")} changed from ${base}, committed or not.`, truncated && " The diff is too long to show in full."),
    diffs.map(file),
  );
}
