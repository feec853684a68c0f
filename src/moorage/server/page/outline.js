// The panel beside a transcript shows how its context grew, its prompts, and its child sessions.

import { createLoader, get } from "./api.js";
import { lineChart } from "./charts.js";
import { errorMessage, h, memoizeElements, setChildren, syncChildren } from "./dom.js";
import { sessionLink } from "./router.js";
import * as formatting from "./formatting.js";

export function createOutline(aside, { path, sessionParams, linkTo }, signal) {
  const [chart, samplingNote, prompts, children] = [h("div"), h("p.footnote"), h("ol"), h("div")];
  const landmarks = memoizeElements(({ seq, kind, text }) => h(`li.${kind}`, {}, h("a", { href: linkTo(seq), title: text }, text || "(an image)")));

  async function load(requestSignal) {
    const response = await get(`${path}/outline`, sessionParams, requestSignal);
    if (!aside.contains(chart)) setChildren(aside, chart, children, h("h2", {}, "Outline"), samplingNote, prompts);
    const promptCount = response.landmarks.filter((each) => each.kind === "prompt").length;
    if (!chart.matches(":hover, :focus-within")) setChildren(chart, response.context.length > 1 && contextChart(response, linkTo));
    if (promptCount < response.totalPrompts) samplingNote.textContent = `${promptCount} of ${formatting.pluralize(response.totalPrompts, "prompt")}, evenly spread`;
    else samplingNote.textContent = promptCount ? "" : "No prompts.";
    syncChildren(prompts, landmarks(response.landmarks));
    const childLinks = response.children.map((child) => h("li", {}, h("a", { href: sessionLink(child) }, h("small", {}, `${child.parentKind} `), formatting.title(child))));
    setChildren(children, childLinks.length > 0 && [h("h2", {}, "Subagents and forks"), h("ul", {}, childLinks)]);
  }

  const loader = createLoader(load, (error) => setChildren(aside, errorMessage(error, loader.restart)), signal, 1000);
  return loader;
}

function contextChart({ context, landmarks }, linkTo) {
  const compactions = landmarks.filter((each) => each.kind === "compaction");
  const markers = compactions.map(({ seq }) => context.findLastIndex((point) => point.seq < seq) + 0.5);
  const peak = Math.max(...context.map((point) => point.tokens));
  return [
    h("h2", {}, "Context size"),
    lineChart({
      label: "Context size over the session",
      values: context.map((point) => point.tokens),
      height: 110,
      markers,
      format: formatting.compact,
      summary: `Peak ${formatting.compact(peak)} tokens${markers.length ? ` · ${formatting.pluralize(markers.length, "compaction")} (dashed)` : ""}`,
      describe: (index) => `#${context[index].seq}: ${formatting.integer(context[index].tokens)} tokens`,
      onSelect: (index) => (location.hash = linkTo(context[index].seq)),
    }),
  ];
}
