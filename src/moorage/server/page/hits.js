// Search hits, as the search view, the view of similar sessions and the search within a session show them.

import { h } from "./dom.js";
import { sessionLink, similarLink } from "./router.js";
import * as formatting from "./formatting.js";

export const PAGE_HITS = 100;
const MOST_HITS = 2000;

// Returns each session's hits, in the order of each session's best hit.
export const bySession = (hits) => Map.groupBy(hits, (hit) => JSON.stringify([hit.sessionId, hit.agent, hit.scope]));

export function hitList(hits) {
  return h("ul.hits", { "aria-label": "Hits" }, [...bySession(hits)].map(([key, group]) => sessionHits(key, group)));
}

// `limit` is how many hits were asked for. `onMore` is given the next limit.
export function moreHits(count, limit, onMore) {
  if (count < limit) return null;
  if (limit >= MOST_HITS) return h("p.footnote", {}, "There are more. Add a word or a filter to narrow them.");
  return h("button.more", { onclick: () => onMore(Math.min(limit + PAGE_HITS, MOST_HITS)) }, "Show more hits");
}

function sessionHits(key, hits) {
  const [best] = hits;
  const title = formatting.title(best);
  const details = [formatting.agent(best.agent), formatting.project(best.projectLabel), formatting.age(best.at)];
  const heading = h("div.hit-session", {},
    h("h2", {}, h("a", { href: sessionLink(best) }, h("bdi", {}, title))),
    h("span.meta", {}, details.filter(Boolean).join(" · ")),
    h("a.similar", { href: similarLink(best), "aria-label": `Sessions like this: ${title}` }, "Sessions like this"),
  );
  return h("li", { key }, heading, hits.map((hit) => passage(hit)));
}

export function passage(hit, moreParams = {}) {
  const codePoints = [...hit.snippet]; // The offsets count code points.
  const text = (start, end) => codePoints.slice(start, end).join("");
  const pieces = hit.highlights.map(([start, end], index) => [text(hit.highlights[index - 1]?.[1] ?? 0, start), h("mark", {}, text(start, end))]);
  const terms = [...new Set(hit.highlights.map((span) => text(...span).toLowerCase()))].join("\n");
  const note = formatting.matchNote(hit);
  return h("a.row", { key: hit.seq, href: sessionLink(hit, { seq: hit.seq, mark: terms, ...moreParams }) },
    h("span.meta.role", {}, hit.role ?? "raw"),
    h("span.snippet", {}, pieces, text(hit.highlights.at(-1)?.[1] ?? 0)),
    note && h("span.badge.plain", { title: note }, note),
  );
}
