// This view lists the sessions that are most like one, each with a passage that shows what they share.

import { createLoader, get, subscribe } from "./api.js";
import { errorMessage, h, loadingMessage, setChildren, statusMessage } from "./dom.js";
import { filterControls, isFiltered, selectedFilters } from "./filters.js";
import { createHitList } from "./hits.js";
import { saveScrollPosition, sessionLink } from "./router.js";
import * as formatting from "./formatting.js";

export function open(main, { session: id = "", sessionAgent, sessionScope }, signal) {
  const list = createHitList();
  const subject = h("p.subject");
  const message = h("div", {}, loadingMessage());
  let savedPosition = history.state;

  async function load(requestSignal) {
    const { session } = await get(`/v1/sessions/${encodeURIComponent(id)}`, { agent: sessionAgent, scope: sessionScope, limit: 1 }, requestSignal);
    setChildren(subject, "Like ", h("a", { href: sessionLink(session) }, h("bdi", {}, formatting.title(session))));
    const { hits } = await get("/v1/similar", { session: id, sessionAgent, sessionScope, ...selectedFilters() }, requestSignal);
    list.show(hits);
    if (savedPosition) main.scrollTop = savedPosition.top;
    savedPosition = null;
    setChildren(message, !hits.length && statusMessage("No other session is like this one.", isFiltered() ? "Try fewer filters." : ""));
  }

  function onError(error) {
    list.show([]);
    setChildren(subject);
    const allSessions = h("a", { href: "#/" }, "List the sessions");
    setChildren(message, error.status === 404 ? statusMessage("This session is not in the store.", "", allSessions) : errorMessage(error, loader.restart));
  }

  const loader = createLoader(load, onError, signal);
  const controls = h("div.controls", {}, h("h1", {}, "Similar sessions"), filterControls(loader.restart, signal));
  setChildren(main, h("div.page-content", {}, controls, subject, list.element, message));
  saveScrollPosition(main, () => !savedPosition && { top: main.scrollTop }, signal);
  subscribe("stale", loader.restart, signal);
  subscribe("erased", (erasedId) => {
    list.forget(erasedId);
    if (erasedId === id) setChildren(subject);
    loader.restart();
  }, signal);
  loader.restart();
}
