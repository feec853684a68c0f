// How a run is described, in the list of runs and in its own view.

import { h } from "./dom.js";
import * as formatting from "./formatting.js";

const BADGE_CLASSES = { waiting: "", limited: "", working: "live", running: "live", errored: "bad", failed: "bad", interrupted: "bad" };

export function statusOf(run) {
  if (run.state !== "active") return run.state === "provisioning" ? "starting" : run.state;
  return run.agent === "command" && run.activity === "unknown" && !run.why ? "running" : run.activity;
}

export const statusBadge = (run) => h("span.badge", { class: BADGE_CLASSES[statusOf(run)] ?? "plain" }, statusOf(run));

export function describeRun(run) {
  const standing = { ahead: `${run.ahead} ahead of ${run.base}`, merged: "merged", conflict: `conflicts with ${run.base}` }[run.merge];
  const facts = [
    run.agent === "command" ? "Command" : formatting.agent(run.agent),
    !run.isLocal && `on ${run.machine}`,
    formatting.project(run.projectLabel),
    run.branch,
    standing,
    run.dirty && "uncommitted changes",
    `started ${formatting.age(run.createdAt).replace("now", "just now")}`,
    run.why,
  ];
  return facts.filter(Boolean).join(" · ");
}

// Says when a limited run's limit resets, and what will be done about it.
export function describeLimit({ activity, resetsAt, onLimit }) {
  if (activity !== "limited") return null;
  const verb = Date.parse(resetsAt) > Date.now() ? "resets" : "was reset";
  const reset = resetsAt ? `Its usage limit ${verb} on ${formatting.dateTime(resetsAt)}.` : "The agent did not say when its usage limit resets.";
  if (!onLimit) return reset;
  return `${reset} It will be ${onLimit === "wait" ? "continued then" : `handed to ${onLimit}`}.`;
}
