// The panel beside a transcript, which shows how its context grew, its prompts, and its child sessions.

import { get, repeater } from "./api.js";
import { line } from "./charts.js";
import { arrange, failure, fill, h, reusing } from "./dom.js";
import { sessionLink } from "./place.js";
import * as words from "./words.js";

export function outline(aside, { path, whose, linkTo }, signal) {
  const [chart, sampled, prompts, children] = [h("div"), h("p.footnote"), h("ol"), h("div")];
  const landmarks = reusing(({ seq, kind, text }) => h(`li.${kind}`, {}, h("a", { href: linkTo(seq), title: text }, text || "(an image)")));

  async function load(stopped) {
    const found = await get(`${path}/outline`, whose, stopped);
    if (!aside.contains(chart)) fill(aside, chart, children, h("h2", {}, "Outline"), sampled, prompts);
    const shown = found.landmarks.filter((each) => each.kind === "prompt").length;
    if (!chart.matches(":hover, :focus-within")) fill(chart, found.context.length > 1 && contextChart(found, linkTo));
    sampled.textContent = shown < found.totalPrompts ? `${shown} of ${words.count(found.totalPrompts, "prompt")}, evenly spread` : shown ? "" : "No prompts.";
    arrange(prompts, landmarks(found.landmarks));
    const related = found.children.map((child) => h("li", {}, h("a", { href: sessionLink(child) }, h("small", {}, `${child.parentKind} `), words.title(child))));
    fill(children, related.length > 0 && [h("h2", {}, "Subagents and forks"), h("ul", {}, related)]);
  }

  const loader = repeater(load, (error) => fill(aside, failure(error, loader.now)), signal, 1000);
  return loader;
}

function contextChart({ context, landmarks }, linkTo) {
  const compactions = landmarks.filter((each) => each.kind === "compaction");
  const marks = compactions.map(({ seq }) => context.findLastIndex((point) => point.seq < seq) + 0.5);
  const peak = Math.max(...context.map((point) => point.tokens));
  return [
    h("h2", {}, "Context size"),
    line({
      label: "Context size over the session",
      values: context.map((point) => point.tokens),
      height: 110,
      marks,
      format: words.compact,
      summary: `Peak ${words.compact(peak)} tokens${marks.length ? ` · ${words.count(marks.length, "compaction")} (dashed)` : ""}`,
      describe: (at) => `#${context[at].seq}: ${words.whole(context[at].tokens)} tokens`,
      choose: (at) => (location.hash = linkTo(context[at].seq)),
    }),
  ];
}
