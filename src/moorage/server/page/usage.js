// This view shows spend, its causes, cache use and activity. One response has every day, so any period is drawn from it.

import { get } from "./api.js";
import { causeList, costliestItems } from "./causes.js";
import { h, render } from "./dom.js";
import { createFilters, isFiltered, paramSelect, selectedFilters } from "./filters.js";
import { createResource } from "./loading.js";
import { statusMessage, whenLoaded } from "./messages.js";
import { addDays, dayCount, daysOf, neighbour, today } from "./periods.js";
import { currentRoute, keepScroll, link } from "./router.js";
import { activityPanel, panel, periodPanels } from "./usage_panels.js";
import * as formatting from "./formatting.js";

const POLL_MS = 5000; // No event announces a change of prices.
const MEASURES = [["", "Cost"], ["tokens", "Tokens"]];
const GROUPINGS = [["", "By model"], ["project", "By project"], ["agent", "By agent"], ["user", "By user"]];

export function open(main, params, signal) {
  const restoreScroll = keepScroll(main, signal);
  const usage = createResource(loadUsage, draw, signal, { on: "written", everyMs: POLL_MS, pauseMs: 1500 });
  const causes = createResource(loadCauses, draw, signal, { pauseMs: 10_000 });
  const filters = createFilters(draw, onChange, signal, { usualPeriod: "30d" });
  let lastTotal;

  async function loadUsage(requestSignal) {
    const by = currentRoute().params.by ?? "model";
    const response = await get("/v1/usage", { by: "day", split: by, ...selectedFilters(), since: null, until: null }, requestSignal);
    if (lastTotal !== undefined && lastTotal !== response.total.costMicros) causes.schedule();
    lastTotal = response.total.costMicros;
    return { ...response, by };
  }

  function loadCauses(requestSignal) {
    const [since, until] = daysOf(currentRoute().params);
    return get("/v1/causes", { ...selectedFilters(), since, until }, requestSignal);
  }

  function onChange() {
    causes.value = null;
    draw();
    usage.restart();
    causes.restart();
  }

  function draw() {
    render(main, h("div.page-content", {},
      h("div.controls", {},
        h("h1", {}, "Usage"),
        paramSelect("show", "Measure", MEASURES, draw),
        paramSelect("by", "Stack by", GROUPINGS, usage.restart),
        filters(),
      ),
      whenLoaded(usage, (value) => report(value, causes, currentRoute().params)),
    ));
    if (usage.value && (causes.value || causes.error)) restoreScroll();
  }

  draw();
  return () => {
    onChange();
    return true;
  };
}

function report(usage, causes, params) {
  const { rows } = usage;
  if (!rows.length) return statusMessage("No usage yet.", isFiltered() ? "Try fewer filters." : "Tokens and cost appear here once an agent has had a reply.");
  const [first, last] = daysOf(params);
  const periodRows = rows.filter((row) => first <= row.key && row.key <= last);
  const earlier = rows.findLast((row) => row.key < first);
  const linkTo = (period) => link("usage", { ...params, ...period });
  const lastActive = earlier && linkTo({ since: addDays(earlier.key, 1 - dayCount(first, last)), until: earlier.key });
  const hasLater = last < today() || last < rows.at(-1).key;
  const nothing = statusMessage("No usage in these days.", "", earlier && h("a", { href: lastActive }, `Go to the last before them, on ${formatting.day(earlier.key)}`));
  return [
    h("p.period", {},
      earlier && h("a", { href: linkTo(neighbour(params, -1)) }, "‹ Earlier"),
      h("span", {}, `${formatting.day(first)} to ${formatting.day(last)}`),
      hasLater && h("a", { href: linkTo(neighbour(params, 1)) }, "Later ›"),
    ),
    periodRows.length ? periodPanels({ ...usage, rows: periodRows }, first, last, params.show === "tokens") : nothing,
    activityPanel(rows, last),
    periodRows.length > 0 && panel("What the cost came from", whenLoaded(causes, explanation)),
  ];
}

function explanation(value) {
  if (!value.causes.length) return h("p.footnote", {}, "None of these tokens has a price.");
  return h("div.columns", {}, h("div", {}, causeList(value)), h("div", {}, h("h3", {}, "Largest items"), costliestItems(value, { withTitles: true })));
}
