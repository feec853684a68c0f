// The API, and its stream of changes. No answer that was asked for before an erasure is used after it.

import { encoded } from "./place.js";

// "written" and "erased" have a session's id as their detail. After "stale", nothing that is held can be relied on.
export const changes = new EventTarget();

const RETRY_MS = 1500;
let era = 0;
let source = null;
let hasMissed = false;
let settle;
const settled = new Promise((resolve) => (settle = resolve));

const tell = (type, detail) => changes.dispatchEvent(new CustomEvent(type, { detail }));

export async function get(path, params = {}, signal = undefined) {
  await settled; // the stream first, or an erasure could fall between the two
  for (;;) {
    const askedIn = era;
    let response, body;
    try {
      response = await fetch(path + encoded(params), { signal });
      body = await response.json();
    } catch {
      signal?.throwIfAborted();
      throw new Error("The server cannot be reached.");
    }
    signal?.throwIfAborted();
    if (askedIn !== era) continue;
    if (response.ok) return body;
    if (response.status === 401) tell("signed-out");
    throw Object.assign(new Error(body.error[0].toUpperCase() + body.error.slice(1)), { status: response.status });
  }
}

export function listen() {
  source?.close();
  const own = (source = new EventSource("/v1/events"));
  const on = (type, act) => own.addEventListener(type, (event) => act(JSON.parse(event.data).sessionId));
  own.onopen = () => {
    settle();
    tell("connected", true);
    if (hasMissed) outdate("stale");
    hasMissed = false;
  };
  own.onerror = () => {
    own.close();
    hasMissed = true;
    settle();
    tell("connected", false);
    setTimeout(() => source === own && listen(), RETRY_MS);
  };
  on("entry", (id) => tell("written", id));
  on("commit", (id) => tell("written", id));
  on("retracted", (id) => tell("replaced", id));
  on("erased", (id) => outdate("erased", id));
  on("reset", () => outdate("stale"));
}

export function stopListening() {
  source?.close();
  source = null;
  hasMissed = true;
  settle();
}

function outdate(type, detail) {
  era += 1;
  tell(type, detail);
}

// Runs `work` when asked, one at a time, resting between. `now` drops the answer that is awaited.
export function repeater(work, onError, signal, restMs = 300) {
  let running = null;
  let isWanted = false;
  async function run() {
    const own = (running = new AbortController());
    const stopped = AbortSignal.any([own.signal, signal]);
    do {
      isWanted = false;
      const began = performance.now();
      await work(stopped).catch((error) => stopped.aborted || onError(error));
      await new Promise((resolve) => setTimeout(resolve, restMs && Math.max(restMs, 2 * (performance.now() - began))));
    } while (isWanted && !stopped.aborted);
    if (running === own) running = null;
  }
  return {
    soon: () => (running ? void (isWanted = true) : signal.aborted || void run()),
    now: () => (running?.abort(), signal.aborted || void run()),
  };
}

export function when(types, act, signal) {
  for (const type of types.split(" ")) changes.addEventListener(type, (event) => act(event.detail), { signal });
}
