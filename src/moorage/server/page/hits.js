// The list of hits, grouped under their sessions, that the search view and the view of similar sessions share.

import { h, memoizeElements, syncChildren } from "./dom.js";
import { sessionLink, similarLink } from "./router.js";
import * as formatting from "./formatting.js";

export function createHitList() {
  const element = h("ul.hits", { "aria-label": "Hits" });
  const toElements = memoizeElements(group);
  let groups = [];

  function showGroups(next) {
    groups = next;
    syncChildren(element, toElements(groups));
  }

  return {
    element,
    show: (hits) => showGroups(bySession(hits)),
    forget: (sessionId) => showGroups(groups.filter(([best]) => best.sessionId !== sessionId)),
    sessionCount: () => groups.length,
  };
}

// Returns each session's hits, in the order of each session's best hit.
function bySession(hits) {
  const groups = new Map();
  for (const hit of hits) {
    const key = JSON.stringify([hit.sessionId, hit.agent, hit.scope]);
    groups.set(key, [...(groups.get(key) ?? []), hit]);
  }
  return [...groups.values()];
}

function group(hits) {
  const [best] = hits;
  const title = formatting.title(best);
  const details = [formatting.agent(best.agent), formatting.project(best.projectLabel), formatting.age(best.at)];
  const heading = h("div.hit-session", {},
    h("h2", {}, h("a", { href: sessionLink(best) }, h("bdi", {}, title))),
    h("span.meta", {}, details.filter(Boolean).join(" · ")),
    h("a.similar", { href: similarLink(best), "aria-label": `Sessions like this: ${title}` }, "Sessions like this"),
  );
  return h("li", {}, heading, hits.map(passage));
}

function passage(hit) {
  const codePoints = [...hit.snippet]; // The offsets count code points.
  const text = (start, end) => codePoints.slice(start, end).join("");
  const pieces = hit.highlights.map(([start, end], index) => [text(hit.highlights[index - 1]?.[1] ?? 0, start), h("mark", {}, text(start, end))]);
  const terms = [...new Set(hit.highlights.map((span) => text(...span).toLowerCase()))].join("\n");
  const note = formatting.matchNote(hit);
  return h("a.row", { href: sessionLink(hit, { seq: hit.seq, mark: terms }) },
    h("span.meta.role", {}, hit.role ?? "raw"),
    h("span.snippet", {}, pieces, text(hit.highlights.at(-1)?.[1] ?? 0)),
    note && h("span.badge.plain", { title: note }, note),
  );
}
