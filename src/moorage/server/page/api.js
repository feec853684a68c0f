// The client for the API and its stream of changes. A response requested before an erasure is never used after it.

import { encoded } from "./place.js";

// The detail of "written" and "erased" is a session's id. After "stale", everything must be loaded again.
export const changes = new EventTarget();

const RETRY_MS = 1500;
const PASS = "moorage-pass";
let era = 0;
let source = null;
let hasMissed = false;
let settle;
const settled = new Promise((resolve) => (settle = resolve));

const tell = (type, detail) => changes.dispatchEvent(new CustomEvent(type, { detail }));

// The pass is stored in this origin's storage, because a cookie would also go to every other port of this host.
const given = document.querySelector(`meta[name=${PASS}]`)?.content;
if (given) {
  localStorage.setItem(PASS, given);
  history.replaceState(null, "", `/${location.hash}`);
}
const ask = (address, signal) => fetch(address, { signal, headers: { Authorization: `Bearer ${localStorage.getItem(PASS)}` } });

function refusal(status, { error }) {
  if (status === 401) tell("signed-out");
  return Object.assign(new Error(error[0].toUpperCase() + error.slice(1)), { status });
}

// Saves a response as a file. A plain link could not carry the pass.
export async function save(path, params) {
  const response = await ask(path + encoded(params));
  if (!response.ok) throw refusal(response.status, await response.json());
  const href = URL.createObjectURL(await response.blob());
  const download = response.headers.get("Content-Disposition").split("filename=")[1];
  Object.assign(document.createElement("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function get(path, params = {}, signal = undefined) {
  await settled; // wait for the stream to open, or an erasure could be missed
  for (;;) {
    const askedIn = era;
    let response, body;
    try {
      response = await ask(path + encoded(params), signal);
      body = await response.json();
    } catch {
      signal?.throwIfAborted();
      throw new Error("The server cannot be reached.");
    }
    signal?.throwIfAborted();
    if (askedIn !== era) continue;
    if (response.ok) return body;
    throw refusal(response.status, body);
  }
}

const ON_EVENT = {
  entry: (id) => tell("written", id),
  commit: (id) => tell("written", id),
  retracted: (id) => tell("replaced", id),
  erased: (id) => outdate("erased", id),
  reset: () => outdate("stale"),
};

export async function listen() {
  source?.abort();
  const own = (source = new AbortController());
  await follow(own.signal).catch(() => {});
  if (source !== own) return;
  hasMissed = true;
  settle();
  tell("connected", false);
  setTimeout(() => source === own && listen(), RETRY_MS);
}

// Reads the stream until it ends. EventSource could not carry the pass.
async function follow(signal) {
  const response = await ask("/v1/events", signal);
  if (!response.ok) return;
  settle();
  tell("connected", true);
  if (hasMissed) outdate("stale");
  hasMissed = false;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const frames = (rest + piece.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const field = (name) => frame.split("\n").find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      ON_EVENT[field("event")]?.(JSON.parse(field("data")).sessionId);
    }
  }
}

export function stopListening() {
  source?.abort();
  source = null;
  hasMissed = true;
  settle();
}

function outdate(type, detail) {
  era += 1;
  tell(type, detail);
}

// Runs `work` on request, one call at a time, with a rest between calls. `now` abandons the call in progress.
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
