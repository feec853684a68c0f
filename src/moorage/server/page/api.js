// The client for the API and its stream of changes. A response requested before an erasure is never used after it.

import { queryString } from "./router.js";

// The "written", "replaced" and "erased" events carry a session's id, and its parent's if it is a subagent.
// After "stale", everything must be loaded again. "access" says that `access` has changed.
const changes = new EventTarget();

// Whether this page may act, and why not.
export const access = { mayAct: false, whyNot: null };

const RETRY_MS = 1500;
const PASS_KEY = "moorage-pass";
let invalidations = 0; // A response is discarded if this count rose while it was on its way.
let streamController = null;
let hasMissedEvents = false;
let resolveFirstAttempt;
const firstStreamAttempt = new Promise((resolve) => (resolveFirstAttempt = resolve));

const emit = (type, detail) => changes.dispatchEvent(new CustomEvent(type, { detail }));

// Calls `handler` for each event of the space-separated `types`, until `signal` aborts.
export function subscribe(types, handler, signal) {
  for (const type of types.split(" ")) changes.addEventListener(type, (event) => handler(event.detail), { signal });
}

// The pass is stored in this origin's storage, because a cookie would also go to every other port of this host.
const newPass = document.querySelector(`meta[name=${PASS_KEY}]`)?.content;
if (newPass) {
  localStorage.setItem(PASS_KEY, newPass);
  history.replaceState(null, "", `/${location.hash}`);
}
addEventListener("storage", (event) => {
  if (event.key === PASS_KEY && event.newValue) emit("signed-in");
});

function fetchWithPass(url, options) {
  return fetch(url, { ...options, headers: { Authorization: `Bearer ${localStorage.getItem(PASS_KEY)}`, ...options.headers } });
}

function apiError(status, { error }) {
  if (status === 401) emit("signed-out");
  return Object.assign(new Error(error[0].toUpperCase() + error.slice(1)), { status });
}

export const sessionPath = (id) => `/v1/sessions/${encodeURIComponent(id)}`;

export async function get(path, params = {}, signal = undefined) {
  await firstStreamAttempt; // Wait for the stream to open, or an erasure could be missed.
  for (;;) {
    const invalidationsAtStart = invalidations;
    let response, body;
    try {
      response = await fetchWithPass(path + queryString(params), { signal });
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

export function post(path, body = {}) {
  return act(path, { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
}

export const erase = (path, params) => act(path + queryString(params), { method: "DELETE" });

// An action is sent once, and never again by itself.
async function act(url, options) {
  let response, body;
  try {
    response = await fetchWithPass(url, options);
    body = await response.json();
  } catch {
    throw new Error("The server did not answer, so it is unknown whether that was done. Look before you try again.");
  }
  if (!response.ok) throw apiError(response.status, body);
  return body;
}

export async function loadAccess(signal) {
  const found = await get("/v1/access", {}, signal);
  if (found.mayAct === access.mayAct && found.whyNot === access.whyNot) return;
  Object.assign(access, found);
  emit("access");
}

// Saves a response as a file. A plain link could not carry the pass.
export async function saveResponse(path, params) {
  const response = await fetchWithPass(path + queryString(params), {});
  if (!response.ok) throw apiError(response.status, await response.json());
  const href = URL.createObjectURL(await response.blob());
  const download = response.headers.get("Content-Disposition").split("filename=")[1];
  Object.assign(document.createElement("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const EVENT_HANDLERS = {
  entry: (session) => emit("written", session),
  commit: (session) => emit("written", session),
  retracted: (session) => emit("replaced", session),
  erased: (session) => invalidate("erased", session),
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
  const response = await fetchWithPass("/v1/events", { signal });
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
    frames.forEach(handleFrame);
  }
}

function handleFrame(frame) {
  const field = (name) => frame.split("\n").find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
  const handler = EVENT_HANDLERS[field("event")];
  if (!handler) return;
  const { sessionId, subagentOf } = JSON.parse(field("data"));
  handler({ id: sessionId, subagentOf });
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
