// These functions handle navigation. The URL names the view, and the history entry stores the scroll position.

export function currentRoute() {
  const [path, query = ""] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  return { view: path || "sessions", params: Object.fromEntries(new URLSearchParams(query)) };
}

export function queryString(params) {
  const present = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return present.length ? `?${new URLSearchParams(present)}` : "";
}

export const link = (view, params = {}) => `#/${view === "sessions" ? "" : view}${queryString(params)}`;

export function sessionLink(session, extraParams = {}) {
  return link("session", { id: session.id ?? session.sessionId, agent: session.agent, scope: session.scope, ...extraParams });
}

export function similarLink(session) {
  return link("similar", { session: session.id ?? session.sessionId, sessionAgent: session.agent, sessionScope: session.scope });
}

// Changes the URL without redrawing the view. Typing replaces the history entry, so Back does not undo each letter.
export function updateParams(changes, { replace = false } = {}) {
  const { view, params } = currentRoute();
  history[replace ? "replaceState" : "pushState"](null, "", link(view, { ...params, ...changes }));
}

// Saves the result of `getPosition()` when scrolling stops, and before anything that may leave the view.
export function saveScrollPosition(scroller, getPosition, signal) {
  let timer;
  const save = () => {
    clearTimeout(timer);
    const position = signal.aborted ? null : getPosition();
    if (position) history.replaceState(position, "");
  };
  const saveSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(save, 150);
  };
  scroller.addEventListener("scroll", saveSoon, { signal, passive: true });
  addEventListener("click", save, { signal, capture: true });
  addEventListener("beforeunload", save, { signal });
  addEventListener("popstate", () => clearTimeout(timer), { signal });
}
