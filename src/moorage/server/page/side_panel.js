// The panel beside a transcript. It has a search of the session, and tabs for its outline, its cost and its commits.

import { get, sessionPath } from "./api.js";
import { causeList, costliestItems } from "./causes.js";
import { commitList, pullRequestList } from "./changes.js";
import { lineChart } from "./charts.js";
import { h } from "./dom.js";
import { PAGE_HITS, moreHits, passage } from "./hits.js";
import { createResource } from "./loading.js";
import { whenLoaded } from "./messages.js";
import { currentRoute, link, sessionLink, updateParams } from "./router.js";
import * as formatting from "./formatting.js";

const TABS = ["Outline", "Cost", "Commits"];
const DEBOUNCE_MS = 150;

export function createSidePanel({ choice, linkTo, draw }, signal) {
  const { id, agent, scope } = choice;
  const resources = {}; // Each is loaded when it is first shown.
  let tab = TABS[0];
  let words = currentRoute().params.find ?? "";
  let hitLimit = PAGE_HITS;
  let isOpen = false; // On a narrow screen, it covers the transcript while it is open.
  let lastVersion, timer;

  const contents = {
    Outline: [(requestSignal) => get(`${sessionPath(id)}/outline`, { agent, scope }, requestSignal), (value) => outline(value, linkTo)],
    Cost: [(requestSignal) => get("/v1/causes", { session: id, agent, scope }, requestSignal), cost],
    Commits: [(requestSignal) => get(`${sessionPath(id)}/changes`, { agent, scope }, requestSignal), (value) => commits(value, choice)],
    Hits: [(requestSignal) => get("/v1/search", { q: words, session: id, agent, typing: true, limit: hitLimit }, requestSignal), hitList],
  };
  const shown = () => (words.trim() ? "Hits" : tab);

  function hitList({ hits, note }) {
    const showMore = (limit) => ((hitLimit = limit), resources.Hits.restart());
    const count = `${hits.length === hitLimit ? "The best " : ""}${formatting.pluralize(hits.length, "hit")}`;
    return [
      h("p.footnote", { role: "status" }, hits.length ? count : "No hits.", note && ` ${formatting.sentence(note)}`),
      h("div.hits", {}, hits.map((hit) => passage({ ...hit, ...choice }, { find: words }))),
      moreHits(hits.length, hitLimit, showMore),
    ];
  }

  function onInput(event) {
    [words, hitLimit] = [event.target.value, PAGE_HITS];
    updateParams({ find: words }, { replace: true });
    clearTimeout(timer);
    timer = setTimeout(() => resources.Hits?.restart(), DEBOUNCE_MS);
    draw();
  }

  function onSubmit(event) {
    event.preventDefault();
    event.target.parentElement.querySelector("a.row")?.focus();
  }

  function choose(name) {
    [tab, words] = [name, ""];
    updateParams({ find: "" }, { replace: true });
    resources[name]?.schedule();
    draw();
  }

  function setOpen(value) {
    isOpen = value;
    draw();
  }

  const refresh = () => resources[shown()]?.schedule();

  return {
    refresh,
    follow({ eventCount, costMicros }) {
      if (lastVersion !== `${eventCount} ${costMicros}`) refresh();
      lastVersion = `${eventCount} ${costMicros}`;
    },
    toggleButton: () => h("button.narrow-only", { "aria-expanded": String(isOpen), "aria-controls": "outline", onclick: () => setOpen(!isOpen) }, "Outline"),
    view() {
      const [load, show] = contents[shown()];
      resources[shown()] ??= createResource(load, draw, signal, { pauseMs: shown() === "Outline" ? 1000 : 3000 });
      const onclick = (event) => event.target.closest("a") && setOpen(false);
      return h("aside.outline", { id: "outline", "aria-label": "Outline", class: isOpen && "open", onclick },
        h("form", { onsubmit: onSubmit }, h("input", { type: "search", ".value": words, placeholder: "Search this session", "aria-label": "Search this session", oninput: onInput })),
        h("div.tabs", {}, TABS.map((name) => h("button", { "aria-pressed": String(name === shown()), onclick: () => choose(name) }, name))),
        h("div", { key: shown() }, whenLoaded(resources[shown()], show)),
      );
    },
  };
}

function outline({ landmarks, totalPrompts, context, children }, linkTo) {
  const promptCount = landmarks.filter((each) => each.kind === "prompt").length;
  const child = (each) => h("li", { key: each.id }, h("a", { href: sessionLink(each) }, h("small", {}, `${each.parentKind} `), formatting.title(each)));
  const landmark = ({ seq, kind, text }) => h(`li.${kind}`, { key: seq }, h("a", { href: linkTo(seq), title: text }, text || "(an image)"));
  return [
    context.length > 1 && contextChart(context, landmarks, linkTo),
    children.length > 0 && [h("h2", {}, "Subagents and forks"), h("ul", {}, children.map(child))],
    h("h2", {}, "Prompts"),
    promptCount < totalPrompts && h("p.footnote", {}, `${promptCount} of ${formatting.pluralize(totalPrompts, "prompt")}, evenly spread`),
    !totalPrompts && h("p.footnote", {}, "No prompts."),
    h("ol", {}, landmarks.map(landmark)),
  ];
}

function contextChart(context, landmarks, linkTo) {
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
      linkOf: (index) => linkTo(context[index].seq),
      linkText: "Go there",
    }),
  ];
}

function cost(explanation) {
  if (!explanation.causes.length) return h("p.footnote", {}, "It used no tokens that have a price.");
  const heading = `${formatting.cost(explanation.total)}, with its subagents`;
  return [h("h2", {}, heading), causeList(explanation), h("h2", {}, "Largest items"), costliestItems(explanation, { withTitles: false })];
}

function commits(changes, choice) {
  return [
    h("h2", {}, "Commits"),
    changes.commits.length ? commitList(changes) : h("p.footnote", {}, "No commit is proven to be its work."),
    changes.pullRequests.length > 0 && [h("h2", {}, "Pull requests"), pullRequestList(changes)],
    changes.files.length > 0 && h("p", {}, h("a", { href: link("changes", choice) }, `See its changes to ${formatting.pluralize(changes.files.length, "file")}`)),
  ];
}
