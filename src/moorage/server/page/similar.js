// This view lists the sessions that are most like one, each with a passage that shows what they share.

import { get, sessionPath } from "./api.js";
import { h, render } from "./dom.js";
import { createFilters, isFiltered, selectedFilters } from "./filters.js";
import { hitList } from "./hits.js";
import { createResource } from "./loading.js";
import { missingSession, statusMessage, whenLoaded } from "./messages.js";
import { keepScroll, sessionLink } from "./router.js";
import * as formatting from "./formatting.js";

export function open(main, { session: id = "", sessionAgent, sessionScope }, signal) {
  const restoreScroll = keepScroll(main, signal);
  const similar = createResource(load, draw, signal);
  const filters = createFilters(draw, similar.restart, signal);

  async function load(requestSignal) {
    const { session } = await get(sessionPath(id), { agent: sessionAgent, scope: sessionScope, limit: 1 }, requestSignal);
    const { hits } = await get("/v1/similar", { session: id, sessionAgent, sessionScope, ...selectedFilters() }, requestSignal);
    return { session, hits };
  }

  function draw() {
    render(main, h("div.page-content", {},
      h("div.controls", {}, h("h1", {}, "Similar sessions"), filters()),
      similar.error?.status === 404 ? missingSession() : whenLoaded(similar, results),
    ));
    if (similar.value) restoreScroll();
  }

  draw();
}

function results({ session, hits }) {
  return [
    h("p.subject", {}, "Like ", h("a", { href: sessionLink(session) }, h("bdi", {}, formatting.title(session)))),
    hits.length ? hitList(hits) : statusMessage("No other session is like this one.", isFiltered() ? "Try fewer filters." : ""),
  ];
}
