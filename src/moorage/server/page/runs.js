// The view that lists runs. Those that are waiting for the user come first.

import { get, repeater, when } from "./api.js";
import { arrange, failure, fill, h, loading, reusing, state } from "./dom.js";
import { sessionLink } from "./place.js";
import * as words from "./words.js";

const ORDER = ["waiting", "failed", "interrupted", "working", "idle", "unknown", "running", "provisioning"];
const LOOKS = { waiting: "", working: ".live", running: ".live", errored: ".bad", failed: ".bad", interrupted: ".bad" };
const EVERY_MS = 1000;

export function open(main, params, signal) {
  const list = h("ul.hits", { "aria-label": "Runs" });
  const message = h("div", {}, loading());
  const elements = reusing(row);

  async function load(stopped) {
    const runs = (await get("/v1/runs", {}, stopped)).runs.filter((run) => run.state !== "deleted");
    runs.sort((one, other) => rank(one) - rank(other) || other.num - one.num);
    arrange(list, elements(runs.map((run) => ({ ...run, age: words.age(run.createdAt) }))));
    if (!runs.length) fill(message, state("No runs.", "Start an agent with `moorage new claude`, or with n in `moorage top`."));
    else fill(message, h("p.footnote", {}, "This page only reads. To act on a run, use ", h("code", {}, "moorage top"), "."));
  }

  const loader = repeater(load, (error) => (fill(list), fill(message, failure(error, loader.now))), signal);
  const timer = setInterval(() => document.hidden || loader.soon(), EVERY_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  fill(main, h("div.sheet", {}, h("div.controls", {}, h("h1", {}, "Runs")), list, message));
  when("erased stale", loader.now, signal);
  loader.now();
}

function standing(run) {
  if (run.state !== "active") return run.state;
  return run.agent === "command" && run.activity === "unknown" && !run.why ? "running" : run.activity;
}

const rank = (run) => (ORDER.includes(standing(run)) ? ORDER.indexOf(standing(run)) : ORDER.length);

function row(run) {
  const branch = run.branch && run.branch + (run.dirty ? " (uncommitted changes)" : "");
  const about = [words.agent(run.agent), words.project(run.projectLabel), branch, `started ${run.age}`, run.why];
  const href = run.sessionId && sessionLink({ id: run.sessionId, agent: run.agent });
  return h("li", {}, h(href ? "a.row" : "div.row", { href },
    h("span.name", {}, h(`span.badge${LOOKS[standing(run)] ?? ".plain"}`, {}, standing(run)), `${run.num} · ${run.name}`),
    h("span.figure", {}, run.sessionId && words.dollars(run)),
    run.task && h("span.snippet", {}, run.task),
    h("span.about.snippet", {}, about.filter(Boolean).join(" · ")),
    run.activity === "waiting" && h("span.snippet", {}, "It needs you: ", h("code", {}, `moorage attach ${run.num}`)),
  ));
}
