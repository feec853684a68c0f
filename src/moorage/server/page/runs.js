// This view lists runs, and starts new ones. Those that are waiting for the user come first.

import { HANDOFF_AGENTS, RUNNABLE_AGENTS } from "./agents.js";
import { access, get, post, subscribe } from "./api.js";
import { checkbox, field, reportDone, reportError, requireAccess, showForm, showToast } from "./dialogs.js";
import { h, render } from "./dom.js";
import { select } from "./filters.js";
import { createResource } from "./loading.js";
import { statusMessage, whenLoaded, withCode } from "./messages.js";
import { areNotificationsOn, canNotify, setNotifications } from "./notifications.js";
import { link } from "./router.js";
import { describeLimit, describeRun, statusBadge, statusOf } from "./run_facts.js";
import * as formatting from "./formatting.js";

const STATUS_ORDER = ["waiting", "failed", "limited", "interrupted", "working", "idle", "unknown", "running", "starting"];
const POLL_MS = 1000;
const FOLDER_KEY = "moorage-run-folder";

const rank = (run) => (STATUS_ORDER.includes(statusOf(run)) ? STATUS_ORDER.indexOf(statusOf(run)) : STATUS_ORDER.length);

export function open(main, params, signal) {
  const listing = createResource((requestSignal) => get("/v1/runs", {}, requestSignal), draw, signal, { everyMs: POLL_MS });

  async function toggleNotifications() {
    if (!(await setNotifications(!areNotificationsOn()))) showToast("The browser does not allow notifications from this page.", { isError: true });
    draw();
  }

  function draw() {
    render(main, h("div.page-content", {},
      h("div.controls", {},
        h("h1", {}, "Runs"),
        canNotify() && h("button", { "aria-pressed": String(areNotificationsOn()), onclick: () => toggleNotifications().catch(reportError) }, "Notify me"),
        h("button.primary", { onclick: () => requireAccess() && askToStart(listing.value?.runs ?? [], signal).catch(reportError) }, "New run"),
      ),
      whenLoaded(listing, list),
      access.whyNot && h("p.footnote", {}, withCode(`This page only reads. To control runs, ${access.whyNot.replace(/^this needs/, "it needs")}.`)),
    ));
  }

  subscribe("access", draw, signal);
  draw();
}

function list({ runs }) {
  const listed = runs.filter((run) => run.state !== "deleted").sort((a, b) => rank(a) - rank(b) || b.num - a.num);
  if (!listed.length) return statusMessage("No runs.", "Start an agent here, or with `moorage new claude`.");
  return h("ul.run-list", { "aria-label": "Runs" }, listed.map(row));
}

function row(run) {
  return h("li", { key: run.num }, h("a.row", { href: link("run", { num: run.num }), class: statusOf(run) },
    h("span.name", {}, statusBadge(run), `${run.num} · ${run.name}`),
    h("span.numeric", {}, run.sessionId && formatting.cost(run)),
    run.task && h("span.snippet", {}, h("bdi", {}, formatting.visible(run.task))),
    describeLimit(run) && h("span.snippet.warning", {}, describeLimit(run)),
    h("span.meta.snippet", {}, describeRun(run)),
  ));
}

async function askToStart(runs, signal) {
  const [{ defaultAgent }, { projects }] = await Promise.all([get("/v1/status", {}, signal), get("/v1/filters", {}, signal)]);
  const folders = [...new Set([...runs.map((run) => run.project), ...projects])];
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const agents = [...RUNNABLE_AGENTS.map((name) => [name, formatting.agent(name)]), ["", "Another command"]];
  const policies = [["", "As the settings say"], ["none", "Stop"], ["wait", "Wait, and then continue"], ...HANDOFF_AGENTS.map((name) => [name, `Hand it to ${formatting.agent(name)}`])];
  const contents = [
    field("Prompt", h("textarea", { name: "prompt", rows: 4, placeholder: "What should it do?" })),
    field("Folder", h("input", { name: "folder", value: localStorage.getItem(FOLDER_KEY) ?? folders[0] ?? "~", list: "run-folders", required: true, ...plain })),
    h("datalist", { id: "run-folders" }, folders.map((folder) => h("option", { value: folder }))),
    h("div.columns", {},
      field("Agent", select({ name: "agent" }, defaultAgent, agents)),
      field("Its flags, or the command", h("input", { name: "flags", ...plain })),
      field("Name", h("input", { name: "name", placeholder: "Optional", ...plain })),
      field("At a usage limit", select({ name: "onLimit" }, "", policies)),
    ),
    checkbox("Work in a new git worktree", "worktree"),
  ];

  async function submit({ prompt, folder, agent, flags, name, onLimit, worktree }) {
    if (!agent && !flags.trim()) throw new Error("Give the command to run.");
    const body = { prompt: prompt.replaceAll("\r\n", "\n"), folder, command: `${agent} ${flags}`, name: name || null, onLimit: onLimit || null, worktree: Boolean(worktree) };
    const done = await post("/v1/runs", body);
    localStorage.setItem(FOLDER_KEY, folder);
    reportDone(done);
    if (!signal.aborted) location.hash = link("run", { num: done.run });
  }

  showForm({ title: "New run", verb: "Start", contents, submit }, signal);
}
