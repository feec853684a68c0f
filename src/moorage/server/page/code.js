// This view goes from code to sessions: who wrote the lines of a file, and which sessions are behind a commit.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import { createResource } from "./loading.js";
import { statusMessage, whenLoaded } from "./messages.js";
import { keepScroll, link, sessionLink } from "./router.js";
import * as formatting from "./formatting.js";

const FOLDER_KEY = "moorage-folder";

export function open(main, { folder = localStorage.getItem(FOLDER_KEY) ?? "", file = "", rev = "" }, signal) {
  const restoreScroll = keepScroll(main, signal);
  const choices = createResource((requestSignal) => get("/v1/filters", {}, requestSignal), draw, signal);
  const load = (requestSignal) => (file ? get("/v1/blame", { folder, file }, requestSignal) : get("/v1/commits", { folder, rev }, requestSignal));
  const answer = folder && (file || rev) && createResource(load, draw, signal);

  function onSubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries([...new FormData(event.target)].map(([name, value]) => [name, value.trim()]));
    localStorage.setItem(FOLDER_KEY, values.folder);
    if (link("code", values) !== location.hash) location.hash = link("code", values);
    else if (answer) answer.restart();
  }

  function field(label, name, value, placeholder, more) {
    return h("label", {}, label, h("input", { name, value, placeholder, spellcheck: "false", autocomplete: "off", ...more }));
  }

  function draw() {
    const projects = choices.value?.projects ?? [];
    const clear = (name) => ({ oninput: (event) => (event.target.form.elements[name].value = "") });
    render(main, h("div.page-content.wide", {},
      h("form.controls.code-form", { onsubmit: onSubmit },
        h("h1", {}, "Code"),
        field("Repository", "folder", folder || (projects.length === 1 ? projects[0] : ""), "/home/you/shop", { list: "folders" }),
        field("File", "file", file, "src/cart.py:10-20", clear("rev")),
        field("or commit", "rev", rev, "HEAD or main..HEAD", clear("file")),
        h("datalist", { id: "folders" }, projects.map((project) => h("option", { value: project }))),
        h("button.primary", {}, "Find sessions"),
      ),
      answer && whenLoaded(answer, (value) => (file ? blameTable(value, folder) : sessionList(value))),
      !answer && statusMessage("Which session wrote this?", "Name a repository on the server's machine, and a file or a commit in it."),
    ));
    if (answer?.value) restoreScroll();
  }

  draw();
}

function blameTable({ file, lines }, folder) {
  let previous;
  const rows = lines.flatMap((line) => {
    const source = line.sessionId && JSON.stringify([line.sessionId, line.scope, line.promptSeq]);
    const startsPrompt = source && source !== previous;
    previous = source ?? previous;
    const promptLink = () => h("a", { href: sessionLink(line, { seq: line.promptSeq ?? line.seq }) }, h("bdi", {}, line.prompt ?? formatting.title(line)));
    return [
      startsPrompt && h("tr.prompt", {}, h("td", { colspan: 4 }, h("small", {}, `${formatting.agent(line.agent)}, ${formatting.dateTime(line.at)} `), promptLink())),
      h("tr", {},
        h("td", {}, line.commit ? h("a", { href: link("code", { folder, rev: line.commit }) }, line.commit.slice(0, 8)) : "(new)"),
        h("td", {}, source ? h("a", { href: sessionLink(line, { seq: line.seq }) }, `${line.sessionId.slice(0, 8)} #${line.seq}`) : "–"),
        h("td.number", {}, line.line),
        h("td.text", {}, formatting.visible(line.text)),
      ),
    ];
  });
  const known = lines.filter((line) => line.sessionId).length;
  const note = `${formatting.integer(known)} of ${formatting.pluralize(lines.length, "line")} came from a session. A dash marks a line that a person wrote, or that has no proof.`;
  return [h("p.footnote", {}, note), h("div.scroller", { tabindex: 0, role: "region", "aria-label": file }, h("table.blame", {}, h("tbody", {}, rows)))];
}

function sessionList({ sessions, commits, unexplained }) {
  const rows = sessions.map((session) => {
    const reasons = session.evidence.map((each) => h("span.meta.snippet", {}, `${each.commit.slice(0, 8)} `, h("bdi", {}, each.subject), `: ${each.description}`));
    return h("li", {}, h("a.row", { href: sessionLink(session, { seq: session.evidence[0].seq }) },
      h("span.name", {}, h("bdi", {}, formatting.title(session))),
      h("span.meta", {}, `${formatting.agent(session.agent)} · ${formatting.age(session.updatedAt)} · ${formatting.cost(session)}`),
      reasons,
    ));
  });
  const which = commits === 1 ? "this commit" : `${unexplained.length} of the ${commits} commits`;
  const note = unexplained.length > 0 && `Can't tell who is behind ${which}: it is a merge or a person's work, or its session is not stored.`;
  return [h("ul.evidence", {}, rows), h("p.footnote", {}, commits ? note : "That range has no commit.")];
}
