// This view lists runs. Those that are waiting for the user come first.

import { createLoader, get, subscribe } from "./api.js";
import { errorMessage, h, loadingMessage, memoizeElements, setChildren, statusMessage, syncChildren } from "./dom.js";
import { sessionLink } from "./router.js";
import * as formatting from "./formatting.js";

const STATUS_ORDER = ["waiting", "failed", "interrupted", "working", "idle", "unknown", "running", "provisioning"];
const BADGE_CLASSES = { waiting: "", working: ".live", running: ".live", errored: ".bad", onError: ".bad", interrupted: ".bad" };
const POLL_MS = 1000;

export function open(main, params, signal) {
  const list = h("ul.hits", { "aria-label": "Runs" });
  const message = h("div", {}, loadingMessage());
  const toElements = memoizeElements(row);

  async function load(requestSignal) {
    const runs = (await get("/v1/runs", {}, requestSignal)).runs.filter((run) => run.state !== "deleted");
    runs.sort((a, b) => rank(a) - rank(b) || b.num - a.num);
    syncChildren(list, toElements(runs.map((run) => ({ ...run, age: formatting.age(run.createdAt) }))));
    if (!runs.length) setChildren(message, statusMessage("No runs.", "Start an agent with `moorage new claude`, or with n in `moorage top`."));
    else setChildren(message, h("p.footnote", {}, "This page only reads. To act on a run, use ", h("code", {}, "moorage top"), "."));
  }

  function onError(error) {
    setChildren(list);
    setChildren(message, errorMessage(error, loader.restart));
  }

  const loader = createLoader(load, onError, signal);
  const timer = setInterval(() => {
    if (!document.hidden) loader.schedule();
  }, POLL_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  setChildren(main, h("div.page-content", {}, h("div.controls", {}, h("h1", {}, "Runs")), list, message));
  subscribe("erased stale", loader.restart, signal);
  loader.restart();
}

function displayStatus(run) {
  if (run.state !== "active") return run.state;
  return run.agent === "command" && run.activity === "unknown" && !run.why ? "running" : run.activity;
}

const rank = (run) => (STATUS_ORDER.includes(displayStatus(run)) ? STATUS_ORDER.indexOf(displayStatus(run)) : STATUS_ORDER.length);

function row(run) {
  const branch = run.branch && run.branch + (run.dirty ? " (uncommitted changes)" : "");
  const meta = [formatting.agent(run.agent), formatting.project(run.projectLabel), branch, `started ${run.age}`, run.why];
  const href = run.sessionId && sessionLink({ id: run.sessionId, agent: run.agent });
  return h("li", {}, h(href ? "a.row" : "div.row", { href },
    h("span.name", {}, h(`span.badge${BADGE_CLASSES[displayStatus(run)] ?? ".plain"}`, {}, displayStatus(run)), `${run.num} · ${run.name}`),
    h("span.numeric", {}, run.sessionId && formatting.cost(run)),
    run.task && h("span.snippet", {}, run.task),
    h("span.meta.snippet", {}, meta.filter(Boolean).join(" · ")),
    run.activity === "waiting" && h("span.snippet", {}, "It needs you: ", h("code", {}, `moorage attach ${run.num}`)),
  ));
}
