// This view shows the hits for the text in the search box.

import { createLoader, get, subscribe } from "./api.js";
import { errorMessage, h, loadingMessage, memoizeElements, setChildren, statusMessage, syncChildren } from "./dom.js";
import { filterControls, isFiltered, selectedFilters } from "./filters.js";
import { currentRoute, saveScrollPosition, sessionLink } from "./router.js";
import * as formatting from "./formatting.js";

const MAX_HITS = 100;
const DEBOUNCE_MS = 120;

export function open(main, params, signal) {
  const list = h("ul.hits", { "aria-label": "Hits" });
  const message = h("div", {}, loadingMessage());
  const toElements = memoizeElements(row);
  let hits = [];
  let savedPosition = history.state;
  let lastFilters, timer, lastQuery, isFocusPending;

  async function search(requestSignal) {
    const typed = currentRoute().params.q ?? "";
    lastFilters = JSON.stringify(selectedFilters());
    // The last word may be unfinished, so it is matched as a prefix.
    const q = typed + (/[\p{L}\p{N}]{2}$/u.test(typed) ? "*" : "");
    hits = typed.trim() ? (await get("/v1/search", { q, limit: MAX_HITS, ...selectedFilters() }, requestSignal)).hits : [];
    syncChildren(list, toElements(hits));
    if (savedPosition) main.scrollTop = savedPosition.top;
    savedPosition = null;
    lastQuery = typed;
    if (isFocusPending) focusFirstHit();
    if (!typed.trim()) setChildren(message, statusMessage("Search every session.", "Prompts, replies, tool calls and their output. Put quotes around a whole phrase."));
    else if (!hits.length) setChildren(message, statusMessage("No hits.", `Every word must be in one entry. Try fewer words${isFiltered() ? ", or fewer filters" : ""}.`));
    else setChildren(message, h("p.footnote", { role: "status" }, hits.length < MAX_HITS ? formatting.pluralize(hits.length, "hit") : `The best ${MAX_HITS} hits. Add a word or a filter to narrow them.`));
  }

  // Focuses the first hit. If the hits shown are for an earlier query, this waits until the right ones arrive.
  function focusFirstHit() {
    isFocusPending = lastQuery !== (currentRoute().params.q ?? "");
    if (!isFocusPending) list.querySelector("a.row")?.focus();
  }

  function onError(error) {
    setChildren(list);
    setChildren(message, errorMessage(error, loader.restart));
  }

  const loader = createLoader(search, onError, signal);
  setChildren(main, h("div.page-content", {}, h("div.controls", {}, h("h1", {}, "Search"), filterControls(() => loader.restart(), signal)), list, message));
  saveScrollPosition(main, () => !savedPosition && { top: main.scrollTop }, signal);
  subscribe("stale", loader.restart, signal);
  subscribe("erased", (id) => {
    hits = hits.filter((hit) => hit.sessionId !== id);
    syncChildren(list, toElements(hits));
    loader.restart();
  }, signal);
  main.addEventListener("choose", focusFirstHit, { signal });
  loader.restart();

  return () => {
    clearTimeout(timer);
    timer = setTimeout(loader.restart, DEBOUNCE_MS);
    return lastFilters === JSON.stringify(selectedFilters());
  };
}

function row(hit) {
  const codePoints = [...hit.snippet]; // The offsets count code points.
  const text = (start, end) => codePoints.slice(start, end).join("");
  const pieces = hit.highlights.map(([start, end], index) => [text(hit.highlights[index - 1]?.[1] ?? 0, start), h("mark", {}, text(start, end))]);
  const terms = [...new Set(hit.highlights.map((span) => text(...span).toLowerCase()))].join("\n");
  const meta = [hit.role, formatting.agent(hit.agent), formatting.project(hit.projectLabel), formatting.age(hit.at)];
  return h("li", {}, h("a.row", { href: sessionLink(hit, { seq: hit.seq, mark: terms }) },
    h("span.name", {}, h("bdi", {}, formatting.title(hit))),
    h("span.meta.numeric", {}, meta.filter(Boolean).join(" · ")),
    h("span.snippet", {}, pieces, text(hit.highlights.at(-1)?.[1] ?? 0)),
  ));
}
