// The view of spend, cache use and activity. One response covers every day, so changing the period needs no request.

import { get, repeater, when } from "./api.js";
import { bars, calendar, line } from "./charts.js";
import { failure, fill, h, loading, state } from "./dom.js";
import { choice, chosen, filters, isFiltered } from "./filters.js";
import { current, link, remember } from "./place.js";
import * as words from "./words.js";

const FIELDS = ["input", "output", "cacheRead", "cacheWrite", "totalTokens", "costMicros", "unpricedTokens", "estimatedOutput", "estimatedCostMicros", "uncountedCalls"];
const SERIES = 6;
const DAY_MS = 86_400_000;

const shifted = (key, days) => new Date(Date.parse(key) + days * DAY_MS).toISOString().slice(0, 10);
const daysUpTo = (last, length) => Array.from({ length }, (_, at) => shifted(last, at - length + 1));
const sum = (rows = []) => Object.fromEntries(FIELDS.map((name) => [name, rows.reduce((total, row) => total + row[name], 0)]));
const given = (totals) => totals.input + totals.cacheRead + totals.cacheWrite;
const hitRate = (totals) => (given(totals) > 0 ? totals.cacheRead / given(totals) : null);
const today = () => new Date(Date.now() - new Date().getTimezoneOffset() * 60_000).toISOString().slice(0, 10);

export function open(main, params, signal) {
  const body = h("div", {}, loading());
  let usage;
  let saved = history.state;

  function draw() {
    if (!usage) return;
    body.style.minHeight = `${body.offsetHeight}px`; // or the page would jump while the charts are laid out
    fill(body, report(usage, current().params));
    setTimeout(() => {
      body.style.minHeight = "";
      if (saved && !signal.aborted) main.scrollTop = saved.top;
      saved = null;
    }, 100);
  }

  async function load(stopped) {
    const found = await get("/v1/usage", { by: "day", split: current().params.by ?? "model", ...chosen() }, stopped);
    const isInUse = usage && body.querySelector("svg:hover, svg:focus-visible");
    if (isInUse) return loader.soon();
    if (JSON.stringify(usage) !== JSON.stringify((usage = found))) draw();
  }

  const loader = repeater(load, (error) => usage || fill(body, failure(error, anew)), signal, 2000);
  const anew = () => ((usage = null), loader.now());
  const controls = [
    choice("days", "Span", [["", "30 days"], ["7", "7 days"], ["90", "90 days"], ["365", "365 days"]], draw),
    choice("show", "Measure", [["", "Cost"], ["tokens", "Tokens"]], draw),
    choice("by", "Stack by", [["", "By model"], ["project", "By project"], ["agent", "By agent"], ["user", "By user"]], anew),
  ];
  fill(main, h("div.sheet", {}, h("div.controls", {}, h("h1", {}, "Usage"), controls, filters(anew, signal, { hasTime: false })), body));
  remember(main, () => !saved && { top: main.scrollTop }, signal);
  when("written", loader.soon, signal);
  when("erased stale", anew, signal);
  loader.now();
}

function report({ rows, unpricedModels, projectLabels = {} }, params) {
  if (!rows.length) return state("No usage yet.", isFiltered() ? "Try fewer filters." : "Tokens and cost appear here once an agent has had a reply.");
  const length = Math.min(Math.max(Math.round(params.days) || 30, 2), 731);
  const latest = [today(), rows.at(-1).key].sort().pop();
  const last = /^20\d\d-\d\d-\d\d$/.test(params.to) && Date.parse(params.to) ? params.to : latest;
  const days = daysUpTo(last, length);
  const byDay = Map.groupBy(rows, (row) => row.key);
  const own = days.flatMap((key) => byDay.get(key) ?? []);
  const to = (key) => link("usage", { ...params, to: key < latest ? key : null });
  const earlier = rows.findLast((row) => row.key < days[0]);
  const span = h("p.span", {},
    earlier && h("a", { href: to(own.length ? shifted(last, -length) : earlier.key) }, "‹ Earlier"),
    h("span", {}, `${words.day(days[0])} to ${words.day(last)}`),
    last < latest && h("a", { href: to(shifted(last, length)) }, "Later ›"),
  );
  const perDay = days.map((key) => sum(byDay.get(key)));
  const frame = { days, perDay, ticks: days.map((key) => words.day(key).replace(/ \d+$/, "")) };
  const charts = own.length
    ? [tiles(sum(own)), ...lacking(sum(own)), spend(own, byDay, frame, params, projectLabels), unpriced(frame, unpricedModels), cacheRate(frame, sum(own))]
    : state("No usage in these days.", "", earlier && h("a", { href: to(earlier.key) }, `Go to the last before them, on ${words.day(earlier.key)}`));
  return [span, charts, activity(byDay, last)];
}

const panel = (title, ...contents) => h("section.panel", {}, h("h2", {}, title), contents);

function tiles(total) {
  const figures = [
    ["At API prices", words.dollars(total)],
    ["Tokens", words.tokens(total)],
    ["Cache hit rate", words.percent(hitRate(total) ?? 0)],
    ["Unpriced tokens", words.compact(total.unpricedTokens)],
  ];
  return h("dl.tiles", {}, figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

const lacking = (total) => words.shortfalls(total).map(([label, phrase]) => h("p.footnote", {}, `+ ${label}: ${phrase}.`));

function spend(rows, byDay, { days, perDay, ticks }, { show, by = "model" }, projectLabels) {
  const names = { project: (path) => words.project(projectLabels[path] ?? path), agent: words.agent };
  const [field, format] = show === "tokens" ? ["totalTokens", words.compact] : ["costMicros", (micros) => words.money(micros).replace(/\.00$/, "")];
  const said = (totals) => (show === "tokens" ? words.tokens(totals) : words.dollars(totals));
  const parts = [...Map.groupBy(rows, (row) => row.part)].map(([part, own]) => ({ part, ...sum(own) }));
  parts.sort((one, other) => other[field] - one[field] || other.totalTokens - one.totalTokens);
  const groups = parts.length > SERIES ? [...parts.slice(0, SERIES - 1).map((each) => [each]), parts.slice(SERIES - 1)] : parts.map((each) => [each]);
  const series = groups.map((group, at) => {
    const members = new Set(group.map((each) => each.part));
    const totals = days.map((key) => sum(byDay.get(key)?.filter((row) => members.has(row.part))));
    const name = group.length > 1 ? `${group.length} others` : (names[by] ?? String)(group[0].part);
    return { name, look: `series${at}`, totals, total: sum(group), values: totals.map((each) => each[field]) };
  });
  const key = (each, totals) => h("span.key", {}, h(`i.${each.look}`), `${each.name} `, h("b", {}, said(totals)));
  return panel(`${show === "tokens" ? "Tokens" : "Spend"} per day, by ${by}`, bars({
    label: `${show === "tokens" ? "Tokens" : "Spend"} per day`,
    height: 230,
    series,
    ticks,
    format,
    most: perDay.some((each) => each[field] > 0) ? undefined : 1e6,
    summary: series.map((each) => key(each, each.total)),
    describe: (at) => [
      h("span.key", {}, `${words.day(days[at])}: `, h("b", {}, said(perDay[at]))),
      series.map((each) => each.totals[at].totalTokens > 0 && key(each, each.totals[at])),
    ],
  }));
}

function unpriced({ days, perDay, ticks }, models) {
  const values = perDay.map((each) => each.unpricedTokens);
  if (!values.some(Boolean)) return null;
  const advice = h("p.footnote", {}, `No price is known for ${models.join(", ")}. Run `, h("code", {}, "moorage prices update"), ", or set one in config.toml.");
  return panel("Unpriced tokens", bars({
    label: "Unpriced tokens per day",
    height: 90,
    series: [{ values, look: "unpriced" }],
    ticks,
    format: words.compact,
    summary: "These are in no dollar figure.",
    describe: (at) => `${words.day(days[at])}: ${words.count(values[at], "unpriced token")}`,
  }), advice);
}

function cacheRate({ days, perDay, ticks }, total) {
  const values = perDay.map(hitRate);
  return panel("Cache hit rate", line({
    label: "Cache hit rate per day",
    height: 140,
    values,
    most: 1,
    ticks,
    format: words.percent,
    summary: `${words.percent(hitRate(total) ?? 0)} of input tokens were read from the cache.`,
    describe: (at) => `${words.day(days[at])}: ${values[at] === null ? "no input" : `${words.percent(values[at])} of ${words.compact(given(perDay[at]))} input tokens`}`,
  }));
}

function activity(byDay, last) {
  const days = daysUpTo(last, 52 * 7 + ((new Date(last).getUTCDay() + 6) % 7) + 1);
  const totals = days.map((key) => sum(byDay.get(key)));
  return panel("Activity", calendar({
    label: "Tokens on each day of a year",
    days,
    values: totals.map((each) => each.totalTokens),
    summary: `${words.count(totals.filter((each) => each.totalTokens).length, "active day")} in the year to ${words.day(last)}${innerWidth < 720 ? ", of which the last months are shown" : ""}. Choose one to list its sessions.`,
    describe: (at) => `${words.day(days[at])}: ${words.count(totals[at].totalTokens, "token")}, ${words.dollars(totals[at])}`,
    choose: (at) => (location.hash = link("sessions", { ...chosen(), since: days[at], until: days[at] })),
  }));
}
