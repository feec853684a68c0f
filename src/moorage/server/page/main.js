// The page's shell. It shows the view that the URL names, and reports connection problems.

import { get, listen, repeater, stopListening, when } from "./api.js";
import { failure, fill, h, state } from "./dom.js";
import { current, link } from "./place.js";

const VIEWS = { sessions: "./sessions.js", session: "./reader.js", search: "./search.js", runs: "./runs.js", usage: "./usage.js" };
const STATUS_MS = 4000;
const [main, notice, query, waiting] = ["view", "notice", "query", "waiting"].map((id) => document.getElementById(id));
const forever = new AbortController().signal;
let shown = { ending: new AbortController() };
let isConnected = true;
let isSignedOut = false;

async function show() {
  const { view, params } = current();
  if (shown.view === view && shown.follow?.(params)) return;
  shown.ending.abort();
  const own = (shown = { view, ending: new AbortController() });
  main.className = view;
  document.title = "Moorage";
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
  if (document.activeElement !== query || view !== "search") main.focus({ focusVisible: false });
  if (query.value !== (params.q ?? "")) query.value = params.q ?? "";
  if (isSignedOut || view === "expired") return signIn(view === "expired");
  if (!Object.hasOwn(VIEWS, view)) return fill(main, state("There is no such page.", "", h("a", { href: "#/" }, "List the sessions")));
  try {
    const { open } = await import(VIEWS[view]);
    if (own === shown) own.follow = open(main, params, own.ending.signal);
  } catch {
    if (own !== shown) return;
    fill(main, failure(new Error("The server cannot be reached."), () => location.reload()));
    when("connected", (connected) => connected && location.reload(), own.ending.signal); // a browser never retries a failed import
  }
}

function signIn(hasExpired) {
  const title = hasExpired ? "That link has been used, or is too old." : "You are not signed in.";
  const onward = !isSignedOut && h("a", { href: "#/" }, "Go on, if you have signed in before");
  fill(main, h("h1.unseen", {}, "Sign in"), state(title, "Run `moorage web` in a terminal, and it opens this page with a new link.", onward));
}

const status = repeater(
  async (signal) => {
    const { historyEnabled, capturing, caughtUp, staleHosts } = await get("/v1/status", {}, signal);
    if (isConnected && !historyEnabled) notice.textContent = "Capture is off (history.enabled = false), so nothing new is kept.";
    else if (isConnected && staleHosts.length) notice.textContent = `Stale, because it cannot be reached: ${staleHosts.join(", ")}.`;
    else if (isConnected) notice.textContent = capturing && !caughtUp ? "Catching up with the agents’ files…" : "";
    const number = (await get("/v1/runs", {}, signal)).runs.filter((run) => run.activity === "waiting").length;
    waiting.hidden = !number;
    waiting.textContent = `${number} waiting`;
  },
  () => {},
  forever,
);

when("connected", (connected) => {
  isConnected = connected;
  notice.textContent = connected ? "" : "The server is lost; trying again. If it has stopped, run “moorage web”.";
  setTimeout(status.soon, 200); // after the view's own requests
});
when("signed-out", () => {
  if (isSignedOut) return;
  isSignedOut = true;
  stopListening();
  notice.textContent = "";
  shown.follow = null;
  show();
});

query.addEventListener("input", () => {
  const { view, params } = current();
  const isSearching = view === "search";
  history[isSearching ? "replaceState" : "pushState"](null, "", link("search", { ...(isSearching && params), q: query.value }));
  show();
});
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches?.("input, select");
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && !isTyping) query.select(), query.focus();
  else if (event.key === "Escape" && event.target === query) main.focus();
  else if (event.target === query && ["Enter", "ArrowDown"].includes(event.key)) main.dispatchEvent(new Event("choose"));
  else if (!isTyping && ["j", "k"].includes(event.key)) step(event.key === "j" ? 1 : -1);
  else if (event.target.matches?.("a.row") && ["ArrowDown", "ArrowUp"].includes(event.key)) step(event.key === "ArrowDown" ? 1 : -1);
  else return;
  event.preventDefault();
});

function step(by) {
  const stops = [...main.querySelectorAll("a.row, .item summary, .item > .jump")];
  const at = stops.indexOf(document.activeElement);
  const top = main.getBoundingClientRect().top;
  (at < 0 ? stops.find((stop) => stop.getBoundingClientRect().top >= top) : stops[at + by])?.focus();
}

// A browser allows only six connections to a server, so only visible tabs keep a stream open.
document.addEventListener("visibilitychange", () => (document.hidden || isSignedOut ? stopListening() : listen()));
addEventListener("popstate", show);
setInterval(() => document.hidden || isSignedOut || status.soon(), STATUS_MS);
document.hidden ? stopListening() : listen();
show();
setTimeout(() => import(VIEWS.session).catch(() => {}), 1000); // preload the view that is usually opened next
