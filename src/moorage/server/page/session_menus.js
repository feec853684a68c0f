// The menus of a session, and the actions in them.

import { HANDOFF_AGENTS, RUNNABLE_AGENTS } from "./agents.js";
import { erase, get, post, saveResponse, sessionPath } from "./api.js";
import { checkbox, field, reportDone, reportError, requireAccess, showForm, showToast } from "./dialogs.js";
import { h } from "./dom.js";
import { select } from "./filters.js";
import { link, sessionLink, similarLink } from "./router.js";
import * as formatting from "./formatting.js";

const FORMATS = { html: "HTML", markdown: "Markdown", json: "JSON" };

const menu = (name, ...items) => h("details.menu", {}, h("summary", {}, name), h("div", {}, items));

export function closeMenusOnOutsideUse(main, signal) {
  function close(except) {
    for (const each of main.querySelectorAll(".menu[open]")) if (each !== except) each.open = false;
  }
  addEventListener("click", (event) => close(event.target.closest?.(".menu > summary")?.parentElement), { signal });
  addEventListener("keydown", (event) => event.key === "Escape" && close(), { signal });
}

export function exportMenu({ id, agent, scope }) {
  const button = (name, query) => h("button", { onclick: () => saveResponse(`${sessionPath(id)}/export`, { agent, scope, ...query }).catch(reportError) }, name);
  const formats = Object.entries(FORMATS);
  return menu("Export",
    formats.map(([format, name]) => button(name, { format })),
    formats.map(([format, name]) => button(`${name}, redacted`, { format, redact: true })),
  );
}

// `onChange` is called when the session's title or pin has changed.
export function actionMenu(session, onChange, signal) {
  const choice = { id: session.id, agent: session.agent, scope: session.scope };
  const postTo = (action, body) => post(`${sessionPath(session.id)}/${action}`, { agent: session.agent, scope: session.scope, ...body });
  const item = (name, action) => h("button", { onclick: () => requireAccess() && action().catch(reportError) }, name);

  async function change(action, body) {
    reportDone(await postTo(action, body));
    onChange();
  }

  async function goOn(action, body, agent) {
    const done = await postTo(action, body);
    reportDone(done);
    location.hash = done.run ? link("run", { num: done.run }) : sessionLink({ id: done.sessionId, agent });
  }

  async function rename() {
    const title = h("input", { name: "title", value: session.title ?? "", autocomplete: "off" });
    const contents = field("Title", title, "Leave it empty to go back to the agent's own title.");
    showForm({ title: "Rename the session", verb: "Rename", contents, submit: (values) => change("rename", values) }, signal);
  }

  async function resume() {
    const contents = h("p", {}, "It starts as a run, in its own folder on the server's machine.");
    showForm({ title: "Resume the session?", verb: "Resume", contents, submit: () => goOn("resume") }, signal);
  }

  async function handOff() {
    const agents = HANDOFF_AGENTS.filter((name) => name !== session.agent).map((name) => [name, formatting.agent(name)]);
    const [[usual]] = agents;
    const contents = [
      field("Agent", select({ name: "to" }, usual, agents), "It gets a copy of the conversation. This session is not changed."),
      checkbox("Start it as a run", "start", true),
    ];
    showForm({ title: "Hand off the conversation", verb: "Hand off", contents, submit: ({ to, start }) => goOn("handoff", { to, start: Boolean(start) }, to) }, signal);
  }

  return menu("More",
    h("a.narrow-only", { href: similarLink(choice) }, "Similar sessions"),
    h("a.narrow-only", { href: link("changes", choice) }, "Changes"),
    item("Rename…", rename),
    item(session.pinned ? "Unpin" : "Pin", () => change("pin", { pinned: !session.pinned })),
    RUNNABLE_AGENTS.includes(session.agent) && item("Resume…", resume),
    item("Hand off…", handOff),
    item("Erase…", () => confirmErasure(session, signal)),
  );
}

async function confirmErasure({ id, agent, scope, title }, signal) {
  const plan = await get("/v1/erasure", { session: id, agent, scope }, signal);
  const amount = ({ sessions, bytes }) => `${formatting.pluralize(sessions, "session")}, ${formatting.bytes(bytes)}`;
  const isShared = plan.sharedWith.length > 0;
  const contents = [
    h("p", {}, h("b", {}, h("bdi", {}, formatting.title({ id, title })))),
    h("p", {}, `This erases ${amount(plan)}${plan.sessions > 1 ? ", subagents included" : ""}. It cannot be undone.`),
    h("p.footnote", {}, "Its cost stays in the totals, and the agent's own files are left alone."),
    isShared && checkbox(`Erase it although ${formatting.pluralize(plan.sharedWith.length, "other session")} will keep some of its text`, "keepShared"),
  ];
  async function submit({ keepShared }) {
    const erased = await erase(sessionPath(id), { agent, scope, keepShared: keepShared && true });
    showToast(`Erased ${amount(erased)}.${erased.readError ? ` But ${erased.readError}.` : ""}`, { isError: Boolean(erased.readError) });
  }
  showForm({ title: "Erase this session?", verb: "Erase for good", isDangerous: true, contents, submit }, signal);
}
