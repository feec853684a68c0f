// The list of sessions. It loads a page at a time, and only the rows near the window exist.

import { get, repeater, when } from "./api.js";
import { arrange, failure, fill, h, loading, reusing, state } from "./dom.js";
import { chosen, filters, isFiltered } from "./filters.js";
import { amend, current, remember, sessionLink } from "./place.js";
import * as words from "./words.js";

const PAGE = 100;
const LARGEST_PAGE = 2000;
const ROW_REMS = 3.75;
const SPARE_ROWS = 8;

export function open(main, params, signal) {
  const list = h("ul.rows", { "aria-label": "Sessions" });
  const message = h("div", {}, loading());
  const elements = reusing(row);
  const rowHeight = ROW_REMS * parseFloat(getComputedStyle(document.documentElement).fontSize);
  let sessions = [];
  let cursor = null;
  let isBehind = true;
  let saved = history.state;

  const ask = (more, stopped) =>
    get("/v1/sessions", { archived: true, subagents: false, words: current().params.words, ...chosen(), limit: PAGE, ...more }, stopped);
  const firstInView = () => Math.floor((main.getBoundingClientRect().top - list.getBoundingClientRect().top) / rowHeight);
  const lastWanted = () => firstInView() + Math.ceil(main.clientHeight / rowHeight) + SPARE_ROWS;
  const wanted = () => Math.max(lastWanted() + PAGE / 4, saved?.rows ?? 0);

  async function load(stopped) {
    if (isBehind) {
      isBehind = false;
      merge(await ask({}, stopped).catch((error) => ((isBehind = true), Promise.reject(error))));
    }
    while (cursor && sessions.length < wanted()) {
      const page = await ask({ cursor, limit: Math.min(Math.max(wanted() - sessions.length, PAGE), LARGEST_PAGE) }, stopped);
      const held = new Set(sessions.map(identity));
      sessions.push(...page.sessions.filter((each) => !held.has(identity(each))));
      cursor = page.nextCursor;
    }
    draw();
    if (saved) main.scrollTop = saved.top;
    saved = null;
    draw();
    fill(message, !sessions.length && whyEmpty());
  }

  function merge(page) {
    const fresh = new Set(page.sessions.map(identity));
    const joint = page.nextCursor ? sessions.findIndex((each) => identity(each) === identity(page.sessions.at(-1))) : -1;
    const older = joint < 0 ? [] : sessions.slice(joint + 1).filter((each) => !fresh.has(identity(each)));
    sessions = [...page.sessions, ...older];
    if (!older.length) cursor = page.nextCursor;
  }

  function draw() {
    const first = Math.max(Math.min(firstInView(), sessions.length) - SPARE_ROWS, 0);
    list.style.height = `${sessions.length * rowHeight}px`;
    list.style.paddingTop = `${first * rowHeight}px`;
    arrange(list, elements(sessions.slice(first, lastWanted()).map((each) => ({ ...each, age: words.age(each.updatedAt) }))));
  }

  function startOver() {
    [sessions, cursor, isBehind] = [[], null, true];
    loader.now();
  }

  function failed(error) {
    if (error.status === 400) sessions = [];
    draw();
    if (!sessions.length) fill(message, failure(error, loader.now));
  }

  const loader = repeater(load, failed, signal);
  const refresh = () => ((isBehind = true), loader.soon());
  const named = h("input", { type: "search", value: params.words, placeholder: "Filter by title", "aria-label": "Filter by title" });
  named.addEventListener("input", () => (amend({ words: named.value }, { replace: true }), startOver()));
  fill(main, h("div.sheet", {}, h("div.controls", {}, h("h1", {}, "Sessions"), named, filters(startOver, signal)), list, message));

  main.addEventListener("scroll", () => (draw(), cursor && sessions.length < wanted() && loader.soon()), { signal, passive: true });
  addEventListener("resize", draw, { signal });
  remember(main, () => !saved && { top: main.scrollTop, rows: lastWanted() }, signal);
  when("written", refresh, signal);
  when("stale", () => ((saved = { top: main.scrollTop, rows: lastWanted() }), startOver()), signal);
  when("erased", (id) => ((sessions = sessions.filter((each) => each.id !== id)), draw(), refresh()), signal);
  const ageing = setInterval(() => document.hidden || refresh(), 30_000);
  signal.addEventListener("abort", () => clearInterval(ageing));
  loader.now();
}

const identity = (session) => `${session.agent}/${session.scope}/${session.id}`;

function whyEmpty() {
  if (isFiltered() || current().params.words) return state("No session matches.", "", h("a", { href: "#/" }, "Clear the filters"));
  return state("No sessions yet.", "They appear here as your agents write them. To add a folder of transcripts, run `moorage sync PATH`.");
}

function row(session) {
  const about = [words.agent(session.agent), words.project(session.projectLabel), session.user, session.stale && `${session.machine} is stale`, session.parentKind, words.count(session.eventCount, "entry", "entries")];
  return h("li", {}, h("a.row", { href: sessionLink(session) },
    h("span.name", {}, session.active && h("span.badge.live", {}, "active"), session.pinned && h("span.badge.plain", {}, "pinned"), h("bdi", {}, words.title(session))),
    h("span.figure", {}, words.dollars(session), session.lifetime && " in period"),
    h("span.about", {}, about.filter(Boolean).join(" · ")),
    h("span.about.figure", {}, h("span.roomy", {}, `${words.tokens(session)} tokens · `), h("time", { title: words.moment(session.updatedAt) }, session.age)),
  ));
}
