// A run's live screen, its open question, and the controls that type into it.

import { get, post } from "./api.js";
import { reportError } from "./dialogs.js";
import { h } from "./dom.js";
import { createResource } from "./loading.js";
import { statusMessage, whenLoaded } from "./messages.js";
import * as formatting from "./formatting.js";

const POLL_MS = 500;
const READING_MS = 700; // A tap that lands sooner than this after a question appears was meant for something else.
const KEYS = [["Up", "↑"], ["Down", "↓"], ["Enter", "Enter"], ["Escape", "Esc"], ["Tab", "Tab"], ["Space", "Space"], ["C-u", "Ctrl+U"], ["C-c", "Ctrl+C"]];

// A terminal's rules and padding are as wide as its window, which a phone is not.
const narrowed = (text) => text.replace(/([─╌━▔▁═])\1{24,}/g, (_, rule) => rule.repeat(24)).replace(/ {12,}/g, "  ");

export function createConsole(path, draw, signal) {
  const screen = createResource((requestSignal) => get(`${path}/screen`, {}, requestSignal), onScreen, signal, { everyMs: POLL_MS, pauseMs: 100 });
  const draftKey = `moorage-draft ${path}`;
  let draft = sessionStorage.getItem(draftKey) ?? "";
  let isSending = false;
  let isReading = false;
  let questionId, timer;

  function onScreen() {
    const id = screen.value?.question?.id;
    if (id && id !== questionId) {
      isReading = true;
      clearTimeout(timer);
      timer = setTimeout(() => ((isReading = false), draw()), READING_MS);
    }
    questionId = id;
    draw();
  }

  function setDraft(text) {
    draft = text;
    sessionStorage.setItem(draftKey, text);
    draw();
  }

  // `question` is the one that was on show, if any. The server refuses the input if that is not the open one.
  async function send(question, { text, key }) {
    if (isSending || (question && isReading)) return;
    isSending = true;
    draw();
    try {
      if (question) await post(`${path}/answer`, { question: question.id, text, key });
      else await post(`${path}/input`, key ? { keys: [key], enter: false } : { text });
      if (text) setDraft(draft.startsWith(text) ? draft.slice(text.length) : draft);
    } catch (error) {
      reportError(error);
    }
    isSending = false;
    screen.restart();
  }

  function controls(question) {
    const busy = { "aria-disabled": (isSending || (question && isReading)) && "true" };
    const keyButton = ([key, label]) => h("button", { type: "button", title: `Press ${label} in the run`, onclick: () => send(question, { key }), ...busy }, label);
    const choiceButton = ({ key, label, selected }) => h("button", { key, onclick: () => send(question, { key: selected ? "Enter" : key }), ...busy }, h("b", {}, key), formatting.visible(label));

    function onsubmit(event) {
      event.preventDefault();
      if (draft.trim()) send(question, { text: draft });
    }

    // On a phone, Enter has to make a new line.
    function onkeydown(event) {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !question && matchMedia("(pointer: fine)").matches) onsubmit(event);
    }

    const placeholder = question ? "Text, if the question has a field for it" : "Message the agent";
    return [
      question && h("section.question", { "aria-label": "Its question" },
        h("pre", {}, formatting.visible(narrowed(question.text))),
        h("div.choices", {}, question.choices.map(choiceButton)),
      ),
      h("div.keys", {}, KEYS.map(keyButton)),
      h("form.composer", { onsubmit },
        h("textarea", { rows: 2, ".value": draft, placeholder, "aria-label": "Text to send", oninput: (event) => setDraft(event.target.value), onkeydown }),
        h("button.primary", busy, question ? "Type" : "Send"),
      ),
    ];
  }

  function show({ text, live, question }, run) {
    const shown = formatting.visible(matchMedia("(max-width: 60rem)").matches ? narrowed(text) : text).replace(/\n{3,}/g, "\n\n");
    const terminal = h("div.screen", { tabindex: 0, role: "region", "aria-label": "Its screen" }, h("pre", {}, shown));
    return [
      !question && terminal,
      !live && h("p.footnote", {}, "That was its last screen."),
      live && run.state === "active" && controls(question),
      question && h("details.whole-screen", {}, h("summary", {}, "Its whole screen"), terminal),
    ];
  }

  function view(run) {
    if (screen.error?.status === 409) return statusMessage("It has no screen to show.", screen.error.message);
    return whenLoaded(screen, (value) => show(value, run));
  }

  return { refresh: screen.schedule, view };
}
