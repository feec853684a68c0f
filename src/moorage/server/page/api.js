// The client for the API and its stream of changes. A response requested before an erasure is never used after it.

import { queryString } from "./router.js";

// The "written", "replaced" and "erased" events carry a session's id. After "stale", everything must be loaded again.
export const changes = new EventTarget();

const RETRY_MS = 1500;
const PASS_KEY = "moorage-pass";
let invalidations = 0; // A response is discarded if this count rose while it was on its way.
let streamController = null;
let hasMissedEvents = false;
let resolveFirstAttempt;
const firstStreamAttempt = new Promise((resolve) => (resolveFirstAttempt = resolve));

const emit = (type, detail) => changes.dispatchEvent(new CustomEvent(type, { detail }));

// The pass is stored in this origin's storage, because a cookie would also go to every other port of this host.
const newPass = document.querySelector(`meta[name=${PASS_KEY}]`)?.content;
if (newPass) {
  localStorage.setItem(PASS_KEY, newPass);
  history.replaceState(null, "", `/${location.hash}`);
}
const fetchWithPass = (url, signal) => fetch(url, { signal, headers: { Authorization: `Bearer ${localStorage.getItem(PASS_KEY)}` } });

function apiError(status, { error }) {
  if (status === 401) emit("signed-out");
  return Object.assign(new Error(error[0].toUpperCase() + error.slice(1)), { status });
}

// Saves a response as a file. A plain link could not carry the pass.
export async function saveResponse(path, params) {
  const response = await fetchWithPass(path + queryString(params));
  if (!response.ok) throw apiError(response.status, await response.json());
  const href = URL.createObjectURL(await response.blob());
  const download = response.headers.get("Content-Disposition").split("filename=")[1];
  Object.assign(document.createElement("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function get(path, params = {}, signal = undefined) {
  await firstStreamAttempt; // Wait for the stream to open, or an erasure could be missed.
  for (;;) {
    const invalidationsAtStart = invalidations;
    let response, body;
    try {
      response = await fetchWithPass(path + queryString(params), signal);
      body = await response.json();
    } catch {
      signal?.throwIfAborted();
      throw new Error("The server cannot be reached.");
    }
    signal?.throwIfAborted();
    if (invalidationsAtStart !== invalidations) continue;
    if (response.ok) return body;
    throw apiError(response.status, body);
  }
}

const EVENT_HANDLERS = {
  entry: (id) => emit("written", id),
  commit: (id) => emit("written", id),
  retracted: (id) => emit("replaced", id),
  erased: (id) => invalidate("erased", id),
  reset: () => invalidate("stale"),
};

export async function openStream() {
  streamController?.abort();
  const controller = (streamController = new AbortController());
  await readStream(controller.signal).catch(() => {});
  if (streamController !== controller) return;
  hasMissedEvents = true;
  resolveFirstAttempt();
  emit("connected", false);
  setTimeout(() => {
    if (streamController === controller) openStream();
  }, RETRY_MS);
}

// Reads the stream until it ends. EventSource could not carry the pass.
async function readStream(signal) {
  const response = await fetchWithPass("/v1/events", signal);
  if (!response.ok) return;
  resolveFirstAttempt();
  emit("connected", true);
  if (hasMissedEvents) invalidate("stale");
  hasMissedEvents = false;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const frames = (buffer + chunk.value).split("\n\n");
    buffer = frames.pop();
    for (const frame of frames) {
      const field = (name) => frame.split("\n").find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      EVENT_HANDLERS[field("event")]?.(JSON.parse(field("data")).sessionId);
    }
  }
}

export function closeStream() {
  streamController?.abort();
  streamController = null;
  hasMissedEvents = true;
  resolveFirstAttempt();
}

function invalidate(type, detail) {
  invalidations += 1;
  emit(type, detail);
}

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
      const delay = pauseMs ? Math.max(pauseMs, 2 * (performance.now() - startedAt)) : 0;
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

// Calls `handler` for each event of the space-separated `types`, until `signal` aborts.
export function subscribe(types, handler, signal) {
  for (const type of types.split(" ")) changes.addEventListener(type, (event) => handler(event.detail), { signal });
}
