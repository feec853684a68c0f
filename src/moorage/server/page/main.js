// This is the page's entry point. It shows the view that the URL names, and handles the keys that work everywhere.

import { closeStream, openStream, subscribe } from "./api.js";
import { h, render } from "./dom.js";
import { errorMessage, statusMessage } from "./messages.js";
import { currentRoute, link } from "./router.js";
import { startStatusBar } from "./status_bar.js";

// Each view is the module of its name. The value is the tab that it belongs to.
const VIEWS = {
  sessions: "sessions", session: "sessions", changes: "sessions", similar: "sessions", search: null,
  runs: "runs", run: "runs", usage: "usage", recap: "recap", code: "code",
};
const main = document.getElementById("view");
const searchBox = document.getElementById("query");
let currentView = { controller: new AbortController() };
let signIn = new AbortController(); // It is aborted while the user is signed out.

// Shows the view that the URL names. A view's `open` may return a function that is given the next URL's parameters,
// and returns true if the view has updated itself in place.
async function showView() {
  const { view, params } = currentRoute();
  if (searchBox.value !== (params.q ?? "")) searchBox.value = params.q ?? "";
  if (currentView.view === view && currentView.update?.(params)) return;
  currentView.controller.abort();
  const opening = (currentView = { view, controller: new AbortController() });
  const { signal } = opening.controller;
  document.title = "Moorage";
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.dataset.view === VIEWS[view] ? "page" : null;
  if (document.activeElement !== searchBox || view !== "search") main.focus({ focusVisible: false });
  render(main);
  main.className = view;
  if (signIn.signal.aborted || view === "expired") return showSignIn(view === "expired");
  if (!Object.hasOwn(VIEWS, view)) return render(main, statusMessage("There is no such page.", "", h("a", { href: "#/" }, "List the sessions")));
  const module = await import(`./${view}.js`).catch(() => null);
  if (signal.aborted) return;
  if (module) return (opening.update = module.open(main, params, signal));
  render(main, errorMessage(new Error("The server cannot be reached."), () => location.reload()));
  // A browser never retries a failed import, so reload the page when the server is back.
  subscribe("connected", (connected) => connected && location.reload(), signal);
}

function showSignIn(hasExpired) {
  const title = hasExpired ? "That link has been used, or is too old." : "You are not signed in.";
  const hint = "Run `moorage web` in a terminal, and it opens this page with a new link. Add `--act` to control runs.";
  const continueLink = !signIn.signal.aborted && h("a", { href: "#/" }, "Go on, if you have signed in before");
  render(main, h("h1.visually-hidden", {}, "Sign in"), statusMessage(title, hint, continueLink));
}

// A browser allows only six connections to a server, so only visible tabs keep a stream open.
function updateStream() {
  if (document.hidden || signIn.signal.aborted) closeStream();
  else openStream();
}

function reopenView() {
  updateStream();
  currentView.update = null;
  showView();
}

subscribe("signed-out", () => {
  if (signIn.signal.aborted) return;
  signIn.abort();
  reopenView();
});
subscribe("signed-in", () => {
  if (!signIn.signal.aborted) return;
  signIn = new AbortController();
  startStatusBar(signIn.signal);
  reopenView();
});

searchBox.addEventListener("input", () => {
  const { view, params } = currentRoute();
  const isSearching = view === "search";
  history[isSearching ? "replaceState" : "pushState"](null, "", link("search", { ...(isSearching && params), q: searchBox.value, hits: null }));
  showView();
});
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches?.("input:not([type=checkbox]), select, textarea");
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest?.("dialog")) return;
  if (event.key === "/" && !isTyping) focusSearchBox();
  else if (event.key === "Escape" && event.target === searchBox) main.focus();
  else if (event.target === searchBox && ["Enter", "ArrowDown"].includes(event.key)) main.dispatchEvent(new Event("choose"));
  else if (!isTyping && ["j", "k"].includes(event.key)) moveFocus(event.key === "j" ? 1 : -1);
  else if (event.target.matches?.("a.row") && ["ArrowDown", "ArrowUp"].includes(event.key)) moveFocus(event.key === "ArrowDown" ? 1 : -1);
  else return;
  event.preventDefault();
});

function focusSearchBox() {
  searchBox.select();
  searchBox.focus();
}

function moveFocus(offset) {
  const focusable = [...main.querySelectorAll("a.row, .item summary, .item > .jump")];
  const index = focusable.indexOf(document.activeElement);
  const top = main.getBoundingClientRect().top;
  const next = index < 0 ? focusable.find((element) => element.getBoundingClientRect().top >= top) : focusable[index + offset];
  next?.focus();
}

document.addEventListener("visibilitychange", updateStream);
addEventListener("popstate", showView);
updateStream();
showView();
startStatusBar(signIn.signal);
setTimeout(() => import("./session.js").catch(() => {}), 1000); // Preload the view that is usually opened next.
