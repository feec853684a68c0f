// Where the reader is. The address holds the view; the history entry holds how far it is scrolled.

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

// Changes the address without drawing the view anew. Typing replaces the entry, so that Back does not spell it out.
export function amend(changes, { replace = false } = {}) {
  const { view, params } = current();
  history[replace ? "replaceState" : "pushState"](null, "", link(view, { ...params, ...changes }));
}

// Saves `describe()` when `scroller` comes to rest, and before anything that may leave the view.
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
