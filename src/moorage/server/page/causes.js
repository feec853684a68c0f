// The causes of a cost, and its largest items, as `moorage cost --explain` gives them.

import { h } from "./dom.js";
import { sessionLink } from "./router.js";
import * as formatting from "./formatting.js";

const LEAST_SHARE = 0.01; // The tools whose output cost less are listed together.

export const meter = (share, style = {}) => h("span.meter", { style: { ...style, "--share": `${(100 * share).toFixed(1)}%` } });

export function causeList({ causes, total }) {
  const small = causes.filter((each) => each.cause === "tool output" && each.costMicros < LEAST_SHARE * total.costMicros);
  const together = { label: `Output of ${small.length} other tools`, basis: "apportioned", costMicros: small.reduce((sum, each) => sum + each.costMicros, 0) };
  const rows = small.length > 1 ? [...causes.filter((each) => !small.includes(each)), together] : causes;
  const row = ({ label, basis, costMicros }) => h("li", { key: label },
    h("span", {}, label),
    h("b", {}, basis === "apportioned" && "≈", formatting.money(costMicros)),
    meter(costMicros / total.costMicros),
  );
  return [
    h("ul.causes", {}, rows.map(row)),
    h("p.footnote", {}, "≈ marks a share of the context's measured growth, divided by the sizes of messages."),
  ];
}

export function costliestItems({ items }, { withTitles }) {
  return h("ul.costliest", {}, items.map((item) => h("li", { key: `${item.sessionId} ${item.seq} ${item.cause}` },
    h("b", {}, formatting.money(item.costMicros)), " ",
    h("a", { href: sessionLink(item, { seq: item.seq }) }, item.description),
    withTitles && h("small", {}, "In ", h("bdi", {}, formatting.title(item))),
    h("small", {}, item.advice),
  )));
}
