// The view that shows the hits for the text in the search box.

import { get, repeater, when } from "./api.js";
import { arrange, failure, fill, h, loading, reusing, state } from "./dom.js";
import { chosen, filters, isFiltered } from "./filters.js";
import { current, remember, sessionLink } from "./place.js";
import * as words from "./words.js";

const HITS = 100;
const TYPING_MS = 120;

export function open(main, params, signal) {
  const list = h("ul.hits", { "aria-label": "Hits" });
  const message = h("div", {}, loading());
  const elements = reusing(row);
  let hits = [];
  let saved = history.state;
  let filteredBy, timer, answered, isChosen;

  async function search(stopped) {
    const typed = current().params.q ?? "";
    filteredBy = JSON.stringify(chosen());
    // The last word may be unfinished, so it is matched as a prefix.
    const q = typed + (/[\p{L}\p{N}]{2}$/u.test(typed) ? "*" : "");
    hits = typed.trim() ? (await get("/v1/search", { q, limit: HITS, ...chosen() }, stopped)).hits : [];
    arrange(list, elements(hits));
    if (saved) main.scrollTop = saved.top;
    saved = null;
    answered = typed;
    if (isChosen) choose();
    if (!typed.trim()) fill(message, state("Search every session.", "Prompts, replies, tool calls and their output. Put quotes around a whole phrase."));
    else if (!hits.length) fill(message, state("No hits.", `Every word must be in one entry. Try fewer words${isFiltered() ? ", or fewer filters" : ""}.`));
    else fill(message, h("p.footnote", { role: "status" }, hits.length < HITS ? words.count(hits.length, "hit") : `The best ${HITS} hits. Add a word or a filter to narrow them.`));
  }

  // Focuses the first hit. If the hits shown are for an earlier query, this waits until the right ones arrive.
  function choose() {
    isChosen = answered !== (current().params.q ?? "");
    if (!isChosen) list.querySelector("a.row")?.focus();
  }

  const searcher = repeater(search, (error) => (fill(list), fill(message, failure(error, searcher.now))), signal);
  fill(main, h("div.sheet", {}, h("div.controls", {}, h("h1", {}, "Search"), filters(() => searcher.now(), signal)), list, message));
  remember(main, () => !saved && { top: main.scrollTop }, signal);
  when("stale", searcher.now, signal);
  when("erased", (id) => (arrange(list, elements((hits = hits.filter((hit) => hit.sessionId !== id)))), searcher.now()), signal);
  main.addEventListener("choose", choose, { signal });
  searcher.now();

  return () => {
    clearTimeout(timer);
    timer = setTimeout(searcher.now, TYPING_MS);
    return filteredBy === JSON.stringify(chosen());
  };
}

function row(hit) {
  const letters = [...hit.snippet]; // the offsets count code points
  const text = (start, end) => letters.slice(start, end).join("");
  const pieces = hit.highlights.map(([start, end], at) => [text(hit.highlights[at - 1]?.[1] ?? 0, start), h("mark", {}, text(start, end))]);
  const found = [...new Set(hit.highlights.map((span) => text(...span).toLowerCase()))].join("\n");
  const about = [hit.role, words.agent(hit.agent), words.project(hit.projectLabel), words.age(hit.at)];
  return h("li", {}, h("a.row", { href: sessionLink(hit, { seq: hit.seq, mark: found }) },
    h("span.name", {}, h("bdi", {}, words.title(hit))),
    h("span.about.figure", {}, about.filter(Boolean).join(" · ")),
    h("span.snippet", {}, pieces, text(hit.highlights.at(-1)?.[1] ?? 0)),
  ));
}
