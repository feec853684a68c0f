// The controls that filter a view. Each stores its value in the URL.

import { get, repeater, when } from "./api.js";
import { fill, h } from "./dom.js";
import { amend, current } from "./place.js";
import * as words from "./words.js";

const SPANS = [["", "Any time"], ["today", "Today"], ["7d", "Last 7 days"], ["30d", "Last 30 days"], ["365d", "Last year"]];
const NAMES = ["agent", "project", "user", "machine", "since", "until"];

export const chosen = () => Object.fromEntries(NAMES.map((name) => [name, current().params[name]]));
export const isFiltered = () => Object.values(chosen()).some(Boolean);

export function choice(name, label, options, onChange) {
  const select = h("select", { "aria-label": label, name });
  select.addEventListener("change", () => (amend({ [name]: select.value, ...(name === "since" && { until: null }) }), onChange()));
  return offer(select, options);
}

function offer(select, options) {
  const value = current().params[select.name] ?? "";
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  return fill(select, all.map(([each, text]) => h("option", { value: each, selected: each === value }, text)));
}

export function filters(onChange, signal, { hasTime = true } = {}) {
  const selects = Object.fromEntries(NAMES.slice(0, 4).map((name) => [name, choice(name, `Filter by ${name}`, [["", `All ${name}s`]], onChange)]));
  selects.user.hidden = selects.machine.hidden = true;
  let known;
  const values = repeater(
    async (stopped) => {
      const found = await get("/v1/filters", {}, stopped);
      if (known === (known = JSON.stringify(found))) return;
      const labels = { agent: words.agent, project: (path) => words.project(found.projectLabels[path]) };
      for (const [name, select] of Object.entries(selects)) {
        const options = found[`${name}s`].map((value) => [value, (labels[name] ?? String)(value)]);
        offer(select, [["", `All ${name}s`], ...options.sort((one, other) => one[1].localeCompare(other[1]))]);
        select.hidden = !labels[name] && options.length < (name === "user" ? 1 : 2) && !select.value;
      }
    },
    () => {},
    signal,
    3000,
  );
  when("written erased stale", values.soon, signal);
  setTimeout(values.soon, 50); // after the view's own request
  return [...Object.values(selects), hasTime && choice("since", "Filter by time", SPANS, onChange)];
}
