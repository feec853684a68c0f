// The view of one session, with its heading, outline and transcript.

import { save, when } from "./api.js";
import { failure, fill, h, loading, state } from "./dom.js";
import { outline } from "./outline.js";
import { current, sessionLink } from "./place.js";
import { Transcript } from "./transcript.js";
import * as words from "./words.js";

const FORMATS = { html: "HTML", markdown: "Markdown", json: "JSON" };

export function open(main, params, outer) {
  const ending = new AbortController();
  const signal = AbortSignal.any([outer, ending.signal]);
  const whose = { agent: params.agent, scope: params.scope };
  const path = `/v1/sessions/${encodeURIComponent(params.id ?? "")}`;
  const linkTo = (seq) => sessionLink({ id: params.id, ...whose }, { seq });
  const [title, facts] = [h("h1", {}, "Session"), h("dl.facts")];
  let known, side;

  function described(session) {
    if (known === (known = JSON.stringify(session))) return;
    document.title = `${words.title(session)} · Moorage`;
    fill(title, session.active && h("span.badge.live", {}, "active"), h("bdi", {}, words.title(session)));
    fill(facts, factsOf(session).map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))));
    side ??= outline(aside, { path, whose, linkTo }, signal);
    side.soon();
  }

  function gone(lead, advice = "") {
    ending.abort();
    document.title = "Moorage";
    fill(main, h("h1.unseen", {}, "Session"), state(lead, advice, h("a", { href: "#/" }, "List the sessions")));
  }

  function failed(error) {
    if (error.status === 404) gone("This session is not in the store.", "It has been erased, or its agent has not written it yet.");
    else if (!transcript.items.length) fill(transcript.message, failure(error, () => transcript.reload()));
  }

  const transcript = new Transcript({ path, whose, linkTo, described, failed }, signal);
  const aside = h("aside.outline", { id: "outline", "aria-label": "Outline", onclick: (event) => event.target.closest("a") && toggle(false) });
  const toggler = h("button.narrow", { "aria-expanded": "false", "aria-controls": "outline", onclick: () => toggle() }, "Outline");
  const toggle = (force) => (toggler.ariaExpanded = String(aside.classList.toggle("open", force)));
  const download = (name, query) => h("button", { onclick: () => save(`${path}/export`, { ...whose, ...query }).catch(unsaved) }, name);
  const unsaved = (error) => (error.status === 404 ? failed(error) : alert(`The export failed. ${error.message}`));
  const downloads = [false, true].map((redact) => Object.entries(FORMATS).map(([format, name]) => (redact ? download(`${name}, redacted`, { format, redact }) : download(name, { format }))));
  const menu = h("details.menu", {}, h("summary", {}, "Export"), h("div", {}, downloads));
  addEventListener("click", (event) => event.target.closest?.(".menu summary") || (menu.open = false), { signal });
  addEventListener("keydown", (event) => event.key === "Escape" && (menu.open = false), { signal });
  // The browser does nothing for a link to the current URL.
  main.addEventListener("click", (event) => {
    if (event.target.closest("a")?.hash !== location.hash || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    transcript.open(current().params);
  }, { signal });
  const tools = h("div.tools", {}, toggler,
    h("button", { onclick: () => transcript.go({ after: 0 }) }, "Start"),
    h("button", { onclick: () => transcript.go({}) }, "Latest"),
    menu,
  );
  fill(transcript.message, loading());
  fill(main, h("header", {}, title, tools, facts), aside, transcript.element);
  transcript.element.focus({ focusVisible: false });

  const isOurs = (id) => id === params.id || id === JSON.parse(known ?? "{}").id;
  when("written", (id) => (isOurs(id) ? transcript.catchUp() : transcript.hasSubagent(id) && transcript.catchUp()), signal);
  when("replaced", (id) => isOurs(id) && transcript.reload(), signal);
  when("stale", () => (transcript.reload(), side?.now()), signal);
  when("erased", (id) => {
    if (isOurs(id)) return gone("This session has been erased.");
    if (transcript.hasSubagent(id)) transcript.reload();
    side?.soon();
  }, signal);
  transcript.open(params, history.state);

  return (next) => {
    const isSame = !signal.aborted && ["id", "agent", "scope"].every((name) => next[name] === params[name]);
    if (isSame) transcript.open(next, history.state);
    return isSame;
  };
}

function factsOf(session) {
  const parent = session.parentId && h("a", { href: sessionLink({ id: session.parentId, agent: session.agent }) }, session.parentId.slice(0, 8));
  const unpriced = session.unpricedTokens && session.costMicros ? ` (${words.compact(session.unpricedTokens)} tokens unpriced)` : "";
  return [
    ["Agent", words.agent(session.agent)],
    ["Project", session.project && h("span", { title: session.project }, words.project(session.projectLabel))],
    [`${session.parentKind?.replace(/^./, (first) => first.toUpperCase())} of`, parent],
    ["Started", words.moment(session.createdAt)],
    ["Entries", words.whole(session.eventCount)],
    ["Tokens", words.tokens(session)],
    ["At API prices", words.dollars(session) + unpriced],
    ...words.shortfalls(session),
  ];
}
