// Loading data again whenever it may have changed, without piling up requests.

import { subscribe } from "./api.js";

// Calls `work` on request, one call at a time, with a pause between calls. `schedule` asks for another call after the
// one in progress, and `restart` aborts that one and starts a new call at once.
export function createLoader(work, onError, signal, pauseMs = 300) {
  let activeController = null;
  let isScheduled = false;
  async function run() {
    const controller = (activeController = new AbortController());
    const requestSignal = AbortSignal.any([controller.signal, signal]);
    do {
      isScheduled = false;
      const startedAt = performance.now();
      await work(requestSignal).catch((error) => {
        if (!requestSignal.aborted) onError(error);
      });
      const delay = Math.max(pauseMs, Math.min(2 * (performance.now() - startedAt), 10 * pauseMs));
      await new Promise((resolve) => setTimeout(resolve, delay));
    } while (isScheduled && !requestSignal.aborted);
    if (activeController === controller) activeController = null;
  }
  return {
    schedule() {
      if (activeController) isScheduled = true;
      else if (!signal.aborted) run();
    },
    restart() {
      activeController?.abort();
      if (!signal.aborted) run();
    },
  };
}

// Returns an object whose `value` is the last result of `load`, or whose `error` says why there is none. `draw` is
// called when either changes. It is loaded at once, after an erasure or a lost connection, on the events that `on`
// names, and every `everyMs`.
export function createResource(load, draw, signal, { on = "", everyMs = 0, pauseMs = 300 } = {}) {
  const resource = { value: null, error: null };
  let isOutdated = false; // The value may have erased text, or be the answer to another question.

  async function work(requestSignal) {
    Object.assign(resource, { value: await load(requestSignal), error: null });
    isOutdated = false;
    draw();
  }

  function onError(error) {
    resource.error = error;
    if (error.status || isOutdated) resource.value = null;
    draw();
  }

  const loader = createLoader(work, onError, signal, pauseMs);
  resource.schedule = loader.schedule;
  resource.restart = () => {
    isOutdated = true;
    loader.restart();
  };
  subscribe("erased stale", resource.restart, signal);
  if (on) subscribe(on, loader.schedule, signal);
  if (everyMs) whileVisible(everyMs, loader.schedule, signal);
  queueMicrotask(loader.restart); // The caller has to finish setting itself up first.
  return resource;
}

export function whileVisible(everyMs, action, signal) {
  const timer = setInterval(() => {
    if (!document.hidden) action();
  }, everyMs);
  signal.addEventListener("abort", () => clearInterval(timer));
}
