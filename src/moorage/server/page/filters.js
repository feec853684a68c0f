// These controls filter a view. Each stores its value in the URL.

import { get } from "./api.js";
import { h } from "./dom.js";
import { createResource } from "./loading.js";
import { PRESETS, addMonths, daysOf, isDay, isMonth, localDay, today } from "./periods.js";
import { currentRoute, updateParams } from "./router.js";
import * as formatting from "./formatting.js";

const FILTER_NAMES = ["agent", "project", "user", "machine", "since", "until"];
const CUSTOM = "dates";
const MOST_MONTHS = 240;

export const selectedFilters = () => Object.fromEntries(FILTER_NAMES.map((name) => [name, currentRoute().params[name]]));
export const isFiltered = () => Object.values(selectedFilters()).some(Boolean);

// `options` are pairs of a value and its label.
export function select(attributes, value, options) {
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  return h("select", { ...attributes, ".value": value }, all.map(([each, text]) => h("option", { key: each, value: each }, text)));
}

export function paramSelect(name, label, options, onChange) {
  function onchange(event) {
    updateParams({ [name]: event.target.value });
    onChange();
  }
  return select({ "aria-label": label, name, onchange }, currentRoute().params[name] ?? "", options);
}

// Returns a function that describes the controls. `usualPeriod` is the preset that applies if the URL names none.
export function createFilters(draw, onChange, signal, { usualPeriod = "" } = {}) {
  const choices = createResource((requestSignal) => get("/v1/filters", {}, requestSignal), draw, signal, { on: "written", pauseMs: 3000 });

  function nameSelect(name) {
    const labels = { agent: formatting.agent, project: (path) => formatting.project(choices.value.projectLabels[path]) };
    const options = (choices.value?.[`${name}s`] ?? []).map((value) => [value, (labels[name] ?? String)(value)]);
    const isUseful = labels[name] || options.length > (name === "user" ? 0 : 1) || currentRoute().params[name];
    options.sort((a, b) => a[1].localeCompare(b[1]));
    return isUseful && paramSelect(name, `Filter by ${name}`, [["", `All ${name}s`], ...options], onChange);
  }

  return () => [FILTER_NAMES.slice(0, 4).map(nameSelect), periodControls(choices.value?.firstAt, usualPeriod, onChange)];
}

function periodControls(firstAt, usualPeriod, onChange) {
  const { since = "", until = "" } = currentRoute().params;
  const hasDates = isDay(since) || (until !== "" && !(isMonth(since) && since === until));
  const [first, last] = daysOf({ since: since || usualPeriod, until });

  function change(period, options) {
    updateParams(period, options);
    onChange();
  }

  function onchange({ target: { value } }) {
    if (value === CUSTOM) change({ since: first, until: last });
    else change({ since: value, until: isMonth(value) ? value : null });
  }

  function dateField(name, label, value) {
    const onDate = ({ target }) => isDay(target.value) && change({ since: first, until: last, [name]: target.value }, { replace: true });
    return h("label.inline", {}, label, h("input", { type: "date", ".value": isDay(currentRoute().params[name]) ? currentRoute().params[name] : value, onchange: onDate }));
  }

  const options = [...(usualPeriod ? [] : [["", "Any time"]]), ...PRESETS, [CUSTOM, "Choose dates…"], ...months(firstAt)];
  return [
    select({ "aria-label": "Filter by time", onchange }, hasDates ? CUSTOM : since || usualPeriod, options),
    hasDates && h("div.dates", {}, dateField("since", "From", first), dateField("until", "to", last)),
  ];
}

// Returns an option for each calendar month since the history began, the latest first.
function months(firstAt) {
  const earliest = (firstAt ? localDay(Date.parse(firstAt)) : today()).slice(0, 7);
  const all = Array.from({ length: MOST_MONTHS }, (_, index) => addMonths(today().slice(0, 7), -index));
  return all.filter((month) => month >= earliest).map((month) => [month, formatting.month(month)]);
}
