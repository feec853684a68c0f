// These functions handle navigation. The URL names the view, and the history entry stores the user's place in it.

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

// Saves the result of `getPlace()` soon after anything in `element` scrolls, and before anything that may leave the view.
export function savePlace(element, getPlace, signal) {
  let timer;
  const save = () => {
    clearTimeout(timer);
    const place = signal.aborted ? null : getPlace();
    if (place) history.replaceState(place, "");
  };
  const saveSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(save, 150);
  };
  for (const type of ["scroll", "toggle"]) element.addEventListener(type, saveSoon, { signal, passive: true, capture: true });
  addEventListener("click", save, { signal });
  addEventListener("beforeunload", save, { signal });
  addEventListener("popstate", () => clearTimeout(timer), { signal });
}

// Remembers how far a plain view is scrolled. Call the result once the view has its content, to go back there.
export function keepScroll(main, signal) {
  let saved = history.state;
  savePlace(main, () => !saved && { top: main.scrollTop }, signal);
  return () => {
    if (saved) main.scrollTop = saved.top;
    saved = null;
  };
}
