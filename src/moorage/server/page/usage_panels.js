// The figures and charts of the usage view. Every bar, point and day leads to the sessions behind it.

import { meter } from "./causes.js";
import { barChart, calendarChart, lineChart } from "./charts.js";
import { h } from "./dom.js";
import { selectedFilters } from "./filters.js";
import { addDays, daysFrom, mondayOf } from "./periods.js";
import { link } from "./router.js";
import * as formatting from "./formatting.js";

const FIELDS = ["input", "output", "cacheRead", "cacheWrite", "totalTokens", "costMicros", "unpricedTokens", "estimatedOutput", "estimatedCostMicros", "uncountedCalls"];
const COLOURS = 10;
const MOST_DAYS = 190; // A longer period is drawn by week, and a much longer one by month.
const MOST_PARTS_DESCRIBED = 4;
const UNKNOWN = "unknown"; // The server's name for the sessions that have no project, user or model.

const sum = (rows = []) => Object.fromEntries(FIELDS.map((name) => [name, rows.reduce((total, row) => total + row[name], 0)]));
const inputTokens = (totals) => totals.input + totals.cacheRead + totals.cacheWrite;
const hitRate = (totals) => (inputTokens(totals) > 0 ? totals.cacheRead / inputTokens(totals) : null);
const sessionsLink = (since, until, more) => link("sessions", { ...selectedFilters(), since, until, sort: "cost", ...more });

export const panel = (title, ...contents) => h("section.panel", { key: title.split(" ")[0] }, h("h2", {}, title), contents);

export function periodPanels(usage, first, last, showsTokens) {
  const total = sum(usage.rows);
  const steps = stepsOf(usage.rows, first, last);
  return [
    tiles(total),
    formatting.missingUsage(total).map(([label, phrase]) => h("p.footnote", {}, `+ ${label}: ${phrase}.`)),
    spendPanel(usage, steps, showsTokens),
    unpricedPanel(steps, usage.unpricedModels),
    cacheRatePanel(steps, total),
  ];
}

// Divides a period into days, weeks or months, each with its rows.
function stepsOf(rows, first, last) {
  const days = daysFrom(first, last);
  let [unit, startOf] = ["day", (day) => day];
  if (days.length > MOST_DAYS) [unit, startOf] = ["week", mondayOf];
  if (days.length > 7 * MOST_DAYS) [unit, startOf] = ["month", (day) => day.slice(0, 7)];
  const byStart = Map.groupBy(rows, (row) => startOf(row.key));
  const list = [...Map.groupBy(days, startOf)].map(([start, ofStep]) => {
    const [since, until] = [ofStep[0], ofStep.at(-1)];
    const name = since === until ? formatting.day(since) : `${formatting.day(since)} to ${formatting.day(until)}`;
    return { since, until, name, rows: byStart.get(start) ?? [], total: sum(byStart.get(start)) };
  });
  const ticks = list.map(({ since }) => formatting.day(since).replace(unit === "day" ? / \d+$/ : /^\d+ /, ""));
  const linkOf = (index, more) => sessionsLink(list[index].since, list[index].until, more);
  return { unit, list, first, last, chartOptions: { ticks, linkOf: (index) => linkOf(index), linkText: "Sessions" }, linkOf };
}

function tiles(total) {
  const figures = [
    ["At API prices", formatting.cost(total)],
    ["Tokens", formatting.tokens(total)],
    ["Cache hit rate", formatting.percent(hitRate(total) ?? 0)],
    ["Unpriced tokens", formatting.compact(total.unpricedTokens)],
  ];
  return h("dl.tiles", {}, figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

function spendPanel({ rows, by, projectLabels = {} }, steps, showsTokens) {
  const nameOf = { project: (path) => formatting.project(projectLabels[path] ?? path), agent: formatting.agent }[by] ?? String;
  const [field, formatTotal] = showsTokens ? ["totalTokens", formatting.tokens] : ["costMicros", formatting.cost];
  const filterFor = (part) => part !== undefined && (part !== UNKNOWN || by === "model") && { [by]: part };
  const parts = [...Map.groupBy(rows, (row) => row.part)].map(([part, ofPart]) => ({ part, name: nameOf(part), total: sum(ofPart) }));
  parts.sort((a, b) => b.total[field] - a.total[field] || b.total.totalTokens - a.total.totalTokens);
  const byPart = steps.list.map((step) => new Map([...Map.groupBy(step.rows, (row) => row.part)].map(([part, ofPart]) => [part, sum(ofPart)])));
  const series = parts.map((each, index) => ({ ...each, className: `series${index % COLOURS}`, values: byPart.map((totals) => totals.get(each.part)?.[field] ?? 0) }));

  function describe(index) {
    const present = series.filter((each) => byPart[index].has(each.part)).sort((a, b) => b.values[index] - a.values[index]);
    const item = (each) => h("span.legend-item", {}, h(`i.${each.className}`), `${each.name} `, h("b", {}, formatTotal(byPart[index].get(each.part))));
    return [
      h("span.legend-item", {}, `${steps.list[index].name}: `, h("b", {}, formatTotal(steps.list[index].total))),
      present.slice(0, MOST_PARTS_DESCRIBED).map(item),
      present.length > MOST_PARTS_DESCRIBED && h("span.legend-item", {}, `and ${present.length - MOST_PARTS_DESCRIBED} more`),
    ];
  }

  const whole = sum(rows)[field] || 1;
  const row = (each) => h("li", { key: each.part }, h(filterFor(each.part) ? "a" : "div", { href: filterFor(each.part) && sessionsLink(steps.first, steps.last, filterFor(each.part)), class: each.className },
    h("span.legend-item", {}, h("i"), h("bdi", {}, each.name)),
    meter(each.total[field] / whole),
    h("span.share", {}, formatting.percent(each.total[field] / whole)),
    h("b", {}, formatTotal(each.total)),
  ));
  const label = `${showsTokens ? "Tokens" : "Spend"} per ${steps.unit}`;
  const chart = barChart({
    ...steps.chartOptions,
    label,
    height: 230,
    series,
    format: showsTokens ? formatting.compact : (micros) => formatting.money(micros).replace(/\.00$/, ""),
    maximum: steps.list.some((step) => step.total[field] > 0) ? undefined : 1e6,
    summary: "Choose a bar to list the sessions behind it.",
    describe,
    linkOf: (index, part) => steps.linkOf(index, filterFor(part)),
  });
  return panel(`${label}, by ${by}`, chart, h("ul.breakdown", { "aria-label": `Every ${by}` }, series.map(row)));
}

function unpricedPanel({ list, unit, chartOptions }, models) {
  const values = list.map((step) => step.total.unpricedTokens);
  if (!values.some(Boolean)) return null;
  const hint = h("p.footnote", {}, `No price is known for ${models.join(", ")}. Run `, h("code", {}, "moorage prices update"), ", or set one in config.toml.");
  return panel("Unpriced tokens", barChart({
    ...chartOptions,
    label: `Unpriced tokens per ${unit}`,
    height: 90,
    series: [{ values, className: "unpriced" }],
    format: formatting.compact,
    summary: "These are in no dollar figure.",
    describe: (index) => `${list[index].name}: ${formatting.pluralize(values[index], "unpriced token")}`,
  }), hint);
}

function cacheRatePanel({ list, unit, chartOptions }, total) {
  const values = list.map((step) => hitRate(step.total));
  const share = (index) => `${formatting.percent(values[index])} of ${formatting.compact(inputTokens(list[index].total))} input tokens`;
  return panel("Cache hit rate", lineChart({
    ...chartOptions,
    label: `Cache hit rate per ${unit}`,
    height: 140,
    values,
    maximum: 1,
    format: formatting.percent,
    summary: `${formatting.percent(hitRate(total) ?? 0)} of input tokens were read from the cache.`,
    describe: (index) => `${list[index].name}: ${values[index] === null ? "no input" : share(index)}`,
  }));
}

export function activityPanel(rows, last) {
  const byDay = Map.groupBy(rows, (row) => row.key);
  const days = daysFrom(addDays(mondayOf(last), -52 * 7), last);
  const totals = days.map((day) => sum(byDay.get(day)));
  const activeDays = formatting.pluralize(totals.filter((each) => each.totalTokens).length, "active day");
  const tokens = (total) => (total.uncountedCalls ? `${formatting.tokens(total)} tokens` : formatting.pluralize(total.totalTokens, "token"));
  return panel("Activity", calendarChart({
    label: "Tokens on each day of a year",
    days,
    values: totals.map((each) => each.totalTokens),
    summary: `${activeDays} in the year to ${formatting.day(last)}${innerWidth < 720 ? ", of which the last months are shown" : ""}.`,
    describe: (index) => `${formatting.day(days[index])}: ${tokens(totals[index])}, ${formatting.cost(totals[index])}`,
    linkOf: (index) => sessionsLink(days[index], days[index]),
    linkText: "Sessions",
  }));
}
