// This view shows the hits for the text in the search box.

import { createLoader, get, subscribe } from "./api.js";
import { errorMessage, h, loadingMessage, setChildren, statusMessage } from "./dom.js";
import { filterControls, selectedFilters } from "./filters.js";
import { createHitList } from "./hits.js";
import { currentRoute, saveScrollPosition } from "./router.js";
import { searchFilterControls, selectedSearchFilters } from "./search_filters.js";
import * as formatting from "./formatting.js";

const MAX_HITS = 100;
const DEBOUNCE_MS = 120;

const allFilters = () => ({ ...selectedFilters(), ...selectedSearchFilters() });
const currentSearch = () => ({ q: currentRoute().params.q ?? "", ...allFilters() });

export function open(main, params, signal) {
  const list = createHitList();
  const note = h("p.search-note", { role: "status" });
  const message = h("div", {}, loadingMessage());
  let savedPosition = history.state;
  let filtersInControls = JSON.stringify(allFilters());
  let timer, shownSearch, isFocusPending;

  async function search(requestSignal) {
    const wanted = currentSearch();
    const isEmpty = !wanted.q.trim();
    const found = isEmpty ? { hits: [] } : await get("/v1/search", { ...wanted, typing: true, limit: MAX_HITS }, requestSignal);
    list.show(found.hits);
    note.textContent = found.note ?? "";
    if (savedPosition) main.scrollTop = savedPosition.top;
    savedPosition = null;
    shownSearch = JSON.stringify(wanted);
    if (isFocusPending) focusFirstHit();
    setChildren(message, isEmpty ? invitation() : summary(found.hits.length, list.sessionCount()));
  }

  function searchSoon() {
    clearTimeout(timer);
    timer = setTimeout(loader.restart, DEBOUNCE_MS);
  }

  function onFilterChange() {
    filtersInControls = JSON.stringify(allFilters());
    searchSoon();
  }

  // Focuses the first hit. If the hits shown are for an earlier search, this waits until the right ones arrive.
  function focusFirstHit() {
    isFocusPending = shownSearch !== JSON.stringify(currentSearch());
    if (!isFocusPending) list.element.querySelector("a.row")?.focus();
  }

  function onFilterKey(event) {
    if (event.key !== "Enter" || !event.target.matches("input")) return;
    event.preventDefault();
    focusFirstHit();
  }

  function onError(error) {
    isFocusPending = false;
    list.show([]);
    note.textContent = "";
    setChildren(message, errorMessage(error, loader.restart));
  }

  const loader = createLoader(search, onError, signal);
  setChildren(main, h("div.page-content", {},
    h("div.controls", {}, h("h1", {}, "Search"), filterControls(onFilterChange, signal)),
    h("div.controls.search-filters", { onkeydown: onFilterKey }, searchFilterControls(onFilterChange)),
    note, list.element, message,
  ));
  saveScrollPosition(main, () => !savedPosition && { top: main.scrollTop }, signal);
  subscribe("stale", loader.restart, signal);
  subscribe("erased", (id) => {
    list.forget(id);
    note.textContent = ""; // A corrected spelling may be a word of the erased session.
    loader.restart();
  }, signal);
  main.addEventListener("choose", focusFirstHit, { signal });
  loader.restart();

  // Back and Forward can change the filters, and then the view is opened again so that the controls show them.
  return () => {
    searchSoon();
    return filtersInControls === JSON.stringify(allFilters());
  };
}

function invitation() {
  return statusMessage("Search every session.", "Ask a question, give some keywords, or put quotes around a whole phrase.");
}

function summary(hitCount, sessionCount) {
  if (!hitCount) return statusMessage("No hits.", `Try other words${Object.values(allFilters()).some(Boolean) ? ", or fewer filters" : ""}.`);
  const counts = `${formatting.pluralize(hitCount, "hit")} in ${formatting.pluralize(sessionCount, "session")}`;
  return h("p.footnote", { role: "status" }, hitCount < MAX_HITS ? counts : `The best ${counts}. Add a word or a filter to narrow them.`);
}
