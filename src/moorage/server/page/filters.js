// These controls filter a view. Each stores its value in the URL.

import { createLoader, get, subscribe } from "./api.js";
import { h, setChildren } from "./dom.js";
import { currentRoute, updateParams } from "./router.js";
import * as formatting from "./formatting.js";

const PERIODS = [["", "Any time"], ["today", "Today"], ["7d", "Last 7 days"], ["30d", "Last 30 days"], ["365d", "Last year"]];
const FILTER_NAMES = ["agent", "project", "user", "machine", "since", "until"];

export const selectedFilters = () => Object.fromEntries(FILTER_NAMES.map((name) => [name, currentRoute().params[name]]));
export const isFiltered = () => Object.values(selectedFilters()).some(Boolean);

export function paramSelect(name, label, options, onChange) {
  const select = h("select", { "aria-label": label, name });
  select.addEventListener("change", () => {
    const changes = { [name]: select.value };
    if (name === "since") changes.until = null;
    updateParams(changes);
    onChange();
  });
  return setOptions(select, options);
}

function setOptions(select, options) {
  const value = currentRoute().params[select.name] ?? "";
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  return setChildren(select, all.map(([each, text]) => h("option", { value: each, selected: each === value }, text)));
}

export function filterControls(onChange, signal, { hasTime = true } = {}) {
  const selects = Object.fromEntries(FILTER_NAMES.slice(0, 4).map((name) => [name, paramSelect(name, `Filter by ${name}`, [["", `All ${name}s`]], onChange)]));
  selects.user.hidden = selects.machine.hidden = true;
  let lastJson;
  const loader = createLoader(
    async (requestSignal) => {
      const response = await get("/v1/filters", {}, requestSignal);
      const json = JSON.stringify(response);
      if (json === lastJson) return;
      lastJson = json;
      const labels = { agent: formatting.agent, project: (path) => formatting.project(response.projectLabels[path]) };
      for (const [name, select] of Object.entries(selects)) {
        const options = response[`${name}s`].map((value) => [value, (labels[name] ?? String)(value)]);
        setOptions(select, [["", `All ${name}s`], ...options.sort((a, b) => a[1].localeCompare(b[1]))]);
        select.hidden = !labels[name] && options.length < (name === "user" ? 1 : 2) && !select.value;
      }
    },
    () => {},
    signal,
    3000,
  );
  subscribe("written erased stale", loader.schedule, signal);
  setTimeout(loader.schedule, 50); // Let the view's own request go first.
  return [...Object.values(selects), hasTime && paramSelect("since", "Filter by time", PERIODS, onChange)];
}
