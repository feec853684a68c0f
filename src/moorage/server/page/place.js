// The user's place in the page. The URL names the view, and the history entry stores the scroll position.

export function current() {
  const [path, query = ""] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  return { view: path || "sessions", params: Object.fromEntries(new URLSearchParams(query)) };
}

export function encoded(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const link = (view, params = {}) => `#/${view === "sessions" ? "" : view}${encoded(params)}`;

export function sessionLink(session, more = {}) {
  return link("session", { id: session.id ?? session.sessionId, agent: session.agent, scope: session.scope, ...more });
}

// Changes the URL without redrawing the view. Typing replaces the history entry, so Back does not undo each letter.
export function amend(changes, { replace = false } = {}) {
  const { view, params } = current();
  history[replace ? "replaceState" : "pushState"](null, "", link(view, { ...params, ...changes }));
}

// Saves the result of `describe()` when `scroller` stops, and before anything that may leave the view.
export function remember(scroller, describe, signal) {
  let timer;
  const save = () => {
    clearTimeout(timer);
    const described = signal.aborted ? null : describe();
    if (described) history.replaceState(described, "");
  };
  const later = () => {
    clearTimeout(timer);
    timer = setTimeout(save, 150);
  };
  scroller.addEventListener("scroll", later, { signal, passive: true });
  addEventListener("click", save, { signal, capture: true });
  addEventListener("beforeunload", save, { signal });
  addEventListener("popstate", () => clearTimeout(timer), { signal });
}
