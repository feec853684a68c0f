// This view shows the hits for the text in the search box.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import { createFilters, selectedFilters } from "./filters.js";
import { PAGE_HITS, bySession, hitList, moreHits } from "./hits.js";
import { createResource } from "./loading.js";
import { statusMessage, whenLoaded } from "./messages.js";
import { currentRoute, keepScroll, updateParams } from "./router.js";
import { searchFilterControls, selectedSearchFilters } from "./search_filters.js";
import * as formatting from "./formatting.js";

const DEBOUNCE_MS = 120;

const allFilters = () => ({ ...selectedFilters(), ...selectedSearchFilters() });

function currentSearch() {
  const { q = "", hits } = currentRoute().params;
  return { q, limit: Number(hits) || PAGE_HITS, ...allFilters() };
}

export function open(main, params, signal) {
  const restoreScroll = keepScroll(main, signal);
  const filters = createFilters(draw, searchSoon, signal);
  const found = createResource(search, onFound, signal);
  let timer, isFocusPending;

  async function search(requestSignal) {
    const wanted = currentSearch();
    return { wanted, ...(wanted.q.trim() ? await get("/v1/search", { ...wanted, typing: true }, requestSignal) : { hits: [] }) };
  }

  function searchSoon() {
    draw();
    clearTimeout(timer);
    timer = setTimeout(found.restart, DEBOUNCE_MS);
  }

  function onFound() {
    draw();
    restoreScroll();
    if (isFocusPending) focusFirstHit();
  }

  // Focuses the first hit. If the hits shown are for an earlier search, this waits until the right ones arrive.
  function focusFirstHit() {
    isFocusPending = !found.error && JSON.stringify(found.value?.wanted) !== JSON.stringify(currentSearch());
    if (!isFocusPending) main.querySelector("a.row")?.focus();
  }

  function onFilterKey(event) {
    if (event.key !== "Enter" || !event.target.matches("input")) return;
    event.preventDefault();
    focusFirstHit();
  }

  function showMore(limit) {
    updateParams({ hits: limit }, { replace: true });
    found.restart();
  }

  function results({ wanted, hits, note }) {
    if (!wanted.q.trim()) return statusMessage("Search every session.", "Ask a question, give some keywords, or put quotes around a whole phrase.");
    const counts = `${formatting.pluralize(hits.length, "hit")} in ${formatting.pluralize(bySession(hits).size, "session")}`;
    return [
      h("p.search-note", { role: "status" }, note),
      hitList(hits),
      hits.length > 0 && h("p.footnote", { role: "status" }, hits.length < wanted.limit ? counts : `The best ${counts}`),
      !hits.length && statusMessage("No hits.", `Try other words${Object.values(allFilters()).some(Boolean) ? ", or fewer filters" : ""}.`),
      moreHits(hits.length, wanted.limit, showMore),
    ];
  }

  function draw() {
    render(main, h("div.page-content", {},
      h("div.controls", {}, h("h1", {}, "Search"), filters()),
      h("div.controls.search-filters", { onkeydown: onFilterKey }, searchFilterControls(searchSoon)),
      whenLoaded(found, results),
    ));
  }

  main.addEventListener("choose", focusFirstHit, { signal });
  draw();
  return () => {
    searchSoon();
    return true;
  };
}
