// This view lists sessions. It loads a page at a time, and creates elements only for the rows near the viewport.

import { get, subscribe } from "./api.js";
import { h, render } from "./dom.js";
import { createFilters, isFiltered, paramSelect, selectedFilters } from "./filters.js";
import { createLoader, whileVisible } from "./loading.js";
import { errorMessage, loadingMessage, statusMessage } from "./messages.js";
import { currentRoute, link, savePlace, sessionLink, updateParams } from "./router.js";
import * as formatting from "./formatting.js";

const PAGE_SIZE = 100;
const MAX_PAGE_SIZE = 2000;
const ROW_REMS = 3.75;
const OVERSCAN_ROWS = 8;
const REFRESH_MS = 30_000;
const ORDERS = [["", "Newest first"], ["cost", "Costliest first"]];

const sessionKey = (session) => `${session.agent}/${session.scope}/${session.id}`;

export function open(main, params, signal) {
  const rowHeight = ROW_REMS * parseFloat(getComputedStyle(document.documentElement).fontSize);
  const loader = createLoader(load, onError, signal);
  const filters = createFilters(draw, startOver, signal);
  let sessions = null;
  let cursor = null;
  let error = null;
  let needs = "everything"; // What has to be loaded again: "everything", "the newest" or nothing.
  let savedPlace = history.state;
  let hasNewAbove = false;

  // How far the top of the list is above the top of the window, in pixels.
  const scrolledPast = () => main.getBoundingClientRect().top - (main.querySelector(".rows") ?? main).getBoundingClientRect().top;
  const firstInView = () => Math.floor(scrolledPast() / rowHeight);
  const lastRowToDraw = () => firstInView() + Math.ceil(main.clientHeight / rowHeight) + OVERSCAN_ROWS;
  const rowsToLoad = () => Math.max(lastRowToDraw() + PAGE_SIZE / 4, savedPlace?.rows ?? 0);

  function fetchPage(more, requestSignal) {
    const { words, sort, model } = currentRoute().params;
    // The cost of a period is partly its subagents', so they are listed when it is being accounted for.
    const subagents = Boolean(model || (sort === "cost" && selectedFilters().since));
    return get("/v1/sessions", { archived: true, subagents, words, sort, model, ...selectedFilters(), ...more }, requestSignal);
  }

  async function load(requestSignal) {
    const wanted = needs;
    needs = null;
    try {
      let [loaded, next] = wanted === "everything" ? [[], undefined] : [sessions, cursor];
      if (wanted === "the newest") [loaded, next] = withNewest(await fetchPage({ limit: PAGE_SIZE }, requestSignal));
      while (next !== null && loaded.length < rowsToLoad()) {
        const limit = Math.min(Math.max(rowsToLoad() - loaded.length, PAGE_SIZE), MAX_PAGE_SIZE);
        const page = await fetchPage({ cursor: next, limit }, requestSignal);
        const known = new Set(loaded.map(sessionKey));
        [loaded, next] = [[...loaded, ...page.sessions.filter((each) => !known.has(sessionKey(each)))], page.nextCursor];
      }
      [cursor, error] = [next, null];
      show(loaded);
    } catch (failure) {
      if (needs !== "everything") needs = wanted ?? needs;
      throw failure;
    }
  }

  // Returns the first page joined to the older rows, if they still join up, and the cursor that follows them.
  function withNewest(page) {
    const fresh = new Set(page.sessions.map(sessionKey));
    const overlap = page.nextCursor ? sessions.findIndex((each) => sessionKey(each) === sessionKey(page.sessions.at(-1))) : -1;
    const older = overlap < 0 ? [] : sessions.slice(overlap + 1).filter((each) => !fresh.has(sessionKey(each)));
    return [[...page.sessions, ...older], older.length ? cursor : page.nextCursor];
  }

  // Replaces the rows. If the list is scrolled, the rows in view stay where they are.
  function show(next) {
    const [before, first] = [sessions ?? [], firstInView()];
    const places = new Map(next.map((each, index) => [sessionKey(each), index]));
    const shifts = before.slice(Math.max(first, 0), first + 5).map((each, index) => places.get(sessionKey(each)) - first - index);
    const usable = shifts.filter(Number.isFinite).sort((a, b) => a - b);
    const shift = first < 0 ? 0 : (usable[usable.length >> 1] ?? 0); // The median, since one of them may have moved to the top.
    const top = savedPlace ? savedPlace.top : main.scrollTop + shift * rowHeight;
    [sessions, savedPlace] = [next, null];
    hasNewAbove ||= shift > 0;
    draw(shift);
    if (main.scrollTop !== top) main.scrollTop = top;
    draw();
  }

  function onError(failure) {
    error = failure;
    if (failure.status === 400) sessions = null;
    draw();
  }

  function reload() {
    needs = "everything";
    loader.restart();
  }

  function startOver() {
    main.scrollTop = 0;
    draw();
    reload();
  }

  function refresh() {
    needs ??= currentRoute().params.sort || currentRoute().params.model ? "everything" : "the newest";
    loader.schedule();
  }

  function onTitleInput(event) {
    updateParams({ words: event.target.value }, { replace: true });
    startOver();
  }

  function message() {
    if (sessions) return !sessions.length && emptyMessage();
    return error ? errorMessage(error, reload) : loadingMessage();
  }

  // `shift` is how many rows the list is about to be scrolled by.
  function draw(shift = 0) {
    const { words = "", model } = currentRoute().params;
    const all = sessions ?? [];
    const first = Math.max(Math.min(firstInView() + shift, all.length) - OVERSCAN_ROWS, 0);
    const style = { height: `${all.length * rowHeight}px`, "padding-top": `${first * rowHeight}px` };
    render(main, h("div.page-content", {},
      h("div.controls", {},
        h("h1", {}, "Sessions"),
        h("input", { type: "search", ".value": words, placeholder: "Filter by title", "aria-label": "Filter by title", oninput: onTitleInput }),
        filters(),
        paramSelect("sort", "Order", ORDERS, startOver),
        model && h("a.button", { href: link("sessions", { ...currentRoute().params, model: null }), title: "Remove this filter" }, `Used ${model} ✕`),
      ),
      h("ul.rows", { "aria-label": "Sessions", style }, all.slice(first, Math.max(lastRowToDraw() + shift, 0)).map(row)),
      message(),
    ), hasNewAbove && h("button.pill.above", { onclick: () => (main.scrollTop = 0) }, "↑ Newer sessions"));
  }

  main.addEventListener("scroll", () => {
    if (firstInView() <= 0) hasNewAbove = false;
    draw();
    if (cursor && sessions?.length < rowsToLoad()) loader.schedule();
  }, { signal, passive: true });
  addEventListener("resize", () => draw(), { signal });
  savePlace(main, () => !savedPlace && { top: main.scrollTop, rows: lastRowToDraw() }, signal);
  subscribe("written", refresh, signal);
  subscribe("stale", reload, signal);
  subscribe("erased", ({ id }) => {
    if (sessions) show(sessions.filter((each) => each.id !== id));
    refresh();
  }, signal);
  whileVisible(REFRESH_MS, refresh, signal);
  draw();
  loader.restart();
}

function emptyMessage() {
  const { words, model } = currentRoute().params;
  if (isFiltered() || words || model) return statusMessage("No session matches.", "", h("a", { href: "#/" }, "Clear the filters"));
  return statusMessage("No sessions yet.", "They appear here as your agents write them. To add a folder of transcripts, run `moorage sync PATH`.");
}

function row(session) {
  const meta = [
    formatting.agent(session.agent),
    formatting.project(session.projectLabel),
    session.user,
    session.stale && `${session.machine} is stale`,
    session.parentKind,
    session.promptsOnly && "prompts only",
    formatting.pluralize(session.eventCount, "entry", "entries"),
  ];
  return h("li", { key: sessionKey(session) }, h("a.row", { href: sessionLink(session) },
    h("span.name", {},
      session.active && h("span.badge.live", {}, "active"),
      session.pinned && h("span.badge.plain", {}, "pinned"),
      h("bdi", {}, formatting.title(session)),
    ),
    h("span.numeric", {}, formatting.cost(session), session.lifetime && h("small", {}, " in period")),
    h("span.meta", {}, meta.filter(Boolean).join(" · ")),
    h("span.meta.numeric", {},
      h("span.wide-only", {}, `${formatting.tokens(session)} tokens · `),
      h("time", { title: formatting.dateTime(session.updatedAt) }, formatting.age(session.updatedAt)),
    ),
  ));
}
