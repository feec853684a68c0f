// This view shows one session, with its heading, its side panel and its transcript.

import { subscribe } from "./api.js";
import { h, render } from "./dom.js";
import { errorMessage, loadingMessage, missingSession, statusMessage } from "./messages.js";
import { currentRoute, link, sessionLink, similarLink } from "./router.js";
import { actionMenu, closeMenusOnOutsideUse, exportMenu } from "./session_menus.js";
import { createSidePanel } from "./side_panel.js";
import { Transcript } from "./transcript.js";
import * as formatting from "./formatting.js";

export function open(main, params, viewSignal) {
  const erasure = new AbortController();
  const signal = AbortSignal.any([viewSignal, erasure.signal]);
  const choice = { id: params.id ?? "", agent: params.agent, scope: params.scope };
  const linkTo = (seq) => sessionLink(choice, { seq });
  const panel = createSidePanel({ choice, linkTo, draw }, signal);
  let transcript = null;

  function onChange() {
    if (transcript.session) {
      document.title = `${formatting.title(transcript.session)} · Moorage`;
      panel.follow(transcript.session);
    }
    if (transcript.session && transcript.error?.status === 404) showErased();
    else draw();
  }

  function showErased() {
    erasure.abort();
    document.title = "Moorage";
    const all = h("a", { href: "#/" }, "List the sessions");
    render(main, h("h1.visually-hidden", {}, "Session"), statusMessage("This session has been erased.", "", all));
  }

  function message() {
    if (transcript?.error?.status === 404) return missingSession("It has been erased, or its agent has not written it yet. It appears here if it arrives.");
    return transcript?.error ? errorMessage(transcript.error, () => transcript.reload()) : loadingMessage();
  }

  function toolbar(session) {
    return h("div.toolbar", {},
      panel.toggleButton(),
      h("button", { onclick: () => transcript.goToStart() }, "Start"),
      h("button", { onclick: () => transcript.goToEnd() }, "Latest"),
      h("a.button.wide-only", { href: similarLink(choice), title: "Sessions like this one" }, "Similar"),
      h("a.button.wide-only", { href: link("changes", choice), title: "Its commits and its net change to each file" }, "Changes"),
      exportMenu(choice),
      actionMenu(session, () => transcript.catchUp(), signal),
    );
  }

  function draw() {
    if (signal.aborted) return;
    const { session, unseenCount } = transcript ?? {};
    const title = session ? [session.active && h("span.badge.live", {}, "active"), session.pinned && h("span.badge.plain", {}, "pinned"), h("bdi", {}, formatting.title(session))] : "Session";
    render(main,
      h("header", {}, h("h1", {}, title), session && [toolbar(session), facts(session)]),
      session && panel.view(),
      h("section.transcript", { tabindex: 0, "aria-label": "Transcript", fill: (element) => (transcript = new Transcript(element, { choice, linkTo, onChange }, signal)) }),
      !session && h("div.instead", {}, message()),
      unseenCount > 0 && h("button.pill.below", { onclick: () => transcript.goToEnd() }, `↓ ${formatting.pluralize(unseenCount, "new entry", "new entries")}`),
    );
  }

  const isThisSession = (id) => id === choice.id || id === transcript.session?.id;
  subscribe("written", ({ id, subagentOf }) => {
    if (isThisSession(id)) transcript.catchUp();
    else if (subagentOf && isThisSession(subagentOf)) transcript.updateSubagent(id);
    if (subagentOf && isThisSession(subagentOf)) panel.refresh();
  }, signal);
  subscribe("replaced", ({ id }) => isThisSession(id) && transcript.reload(), signal);
  subscribe("stale", () => transcript.reload(), signal);
  subscribe("erased", ({ id }) => (isThisSession(id) ? showErased() : transcript.reload()), signal);
  // The browser does nothing for a link to the current URL.
  main.addEventListener("click", (event) => {
    if (event.target.closest("a")?.hash !== location.hash || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    transcript.open(currentRoute().params);
  }, { signal });
  closeMenusOnOutsideUse(main, signal);
  draw();
  transcript.open(params, history.state);

  return (next) => {
    const isSame = !signal.aborted && ["id", "agent", "scope"].every((name) => next[name] === params[name]);
    if (isSame) transcript.open(next, history.state);
    return isSame;
  };
}

function facts(session) {
  const place = session.parentKind === "subagent" && { subagent: session.id, at: session.createdAt };
  const parent = session.parentId && h("a", { href: sessionLink({ id: session.parentId, agent: session.parentKind === "continuation" ? null : session.agent }, place) }, session.parentId.slice(0, 8));
  const unpriced = session.unpricedTokens && session.costMicros ? ` (${formatting.compact(session.unpricedTokens)} tokens unpriced)` : "";
  const all = [
    ["Agent", formatting.agent(session.agent)],
    ["Project", session.project && h("span", { title: session.project }, formatting.project(session.projectLabel))],
    [`${session.parentKind?.replace(/^./, (first) => first.toUpperCase())} of`, parent],
    ["Started", formatting.dateTime(session.createdAt), "wide-only"],
    ["Entries", formatting.integer(session.eventCount), "wide-only"],
    ["Prompts only", session.promptsOnly && "its transcript was deleted before it was synced"],
    ["Tokens", formatting.tokens(session), "wide-only"],
    ["At API prices", formatting.cost(session) + unpriced],
    ...formatting.missingUsage(session).map((fact) => [...fact, "wide-only"]),
  ];
  return h("dl.facts", {}, all.map(([name, value, className]) => value && h("div", { class: className }, h("dt", {}, name), h("dd", {}, value))));
}
