// What the top of the page says in every view: the state of the server, the runs that are waiting, and the budgets.

import { get, loadAccess, subscribe } from "./api.js";
import { h, render } from "./dom.js";
import { createLoader, whileVisible } from "./loading.js";
import { restartAdvice, withCode } from "./messages.js";
import { areNotificationsOn, notifyOfWaiting } from "./notifications.js";

const STATUS_POLL_MS = 3000;
const BUDGET_POLL_MS = 20_000;
const PATIENCE_MS = 5000;
const [notice, waitingBadge, budgetLine] = ["notice", "waiting", "budgets"].map((id) => document.getElementById(id));

export function startStatusBar(signal) {
  let isConnected = true;
  let isAnswering = true;
  let status = null;

  function drawNotice() {
    if (!signal.aborted) render(notice, withCode(noticeText()));
  }

  function noticeText() {
    if (!isConnected) return `The server is lost; trying again. ${restartAdvice()}`;
    if (!isAnswering) return "The server is not answering, so this page may be out of date. It may be suspended or overloaded.";
    if (!status) return "";
    if (!status.historyEnabled) return "Capture is off (history.enabled = false), so nothing new is kept.";
    if (status.staleHosts.length) return `Stale, because it cannot be reached: ${status.staleHosts.join(", ")}.`;
    return status.capturing && !status.caughtUp ? "Catching up with the agents’ files…" : "";
  }

  async function loadStatus(requestSignal) {
    // A suspended server still has its connections, so only its silence gives it away.
    const timer = setTimeout(() => {
      isAnswering = false;
      drawNotice();
    }, PATIENCE_MS);
    try {
      await loadAccess(requestSignal);
      status = await get("/v1/status", {}, requestSignal);
    } finally {
      clearTimeout(timer);
      isAnswering = true;
      drawNotice();
    }
  }

  async function loadRuns(requestSignal) {
    const { runs } = await get("/v1/runs", {}, requestSignal);
    const count = runs.filter((run) => run.activity === "waiting").length;
    render(waitingBadge, count > 0 && h("span.badge", {}, count, h("span.wide-only", {}, " waiting")));
    await notifyOfWaiting(runs);
  }

  async function loadBudgets(requestSignal) {
    const { budgets } = await get("/v1/budgets", {}, requestSignal);
    const badge = ({ state, description }) => h(state === "over" ? "span.badge.bad" : "span.badge.plain", {}, state === "over" && "Over: ", description);
    render(budgetLine, budgets.length > 0 && ["Budgets", budgets.map(badge)]);
  }

  const [statusLoader, runLoader, budgetLoader] = [loadStatus, loadRuns, loadBudgets].map((load) => createLoader(load, () => {}, signal));
  subscribe("connected", (connected) => {
    isConnected = connected;
    drawNotice();
    statusLoader.schedule();
    for (const loader of [runLoader, budgetLoader]) setTimeout(loader.schedule, 200); // The view's own requests go first.
  }, signal);
  subscribe("signed-in", statusLoader.schedule, signal);
  whileVisible(STATUS_POLL_MS, statusLoader.schedule, signal);
  whileVisible(BUDGET_POLL_MS, budgetLoader.schedule, signal);
  const runTimer = setInterval(() => (!document.hidden || areNotificationsOn()) && runLoader.schedule(), STATUS_POLL_MS);
  signal.addEventListener("abort", () => {
    clearInterval(runTimer);
    for (const element of [notice, waitingBadge, budgetLine]) render(element);
  });
}
