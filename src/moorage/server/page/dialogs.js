// Dialogs, which ask before an action, and the toast that reports what came of one.

import { access, subscribe } from "./api.js";
import { h, render } from "./dom.js";
import { withCode } from "./messages.js";
import * as formatting from "./formatting.js";

const TOAST_MS = 6000;
const toast = document.getElementById("toast");
let toastTimer;

// An error stays until it is dismissed.
export function showToast(text, { isError = false } = {}) {
  clearTimeout(toastTimer);
  const dismiss = () => render(toast);
  render(toast, h("div", { class: isError && "bad" }, h("p", {}, withCode(text)), h("button", { onclick: dismiss, "aria-label": "Dismiss" }, "✕")));
  if (!isError) toastTimer = setTimeout(dismiss, TOAST_MS);
}

export const reportDone = ({ message, notes = [] }) => showToast([message, ...notes].join("\n"));
export const reportError = (error) => showToast(error.message, { isError: true });

// Returns whether the page may act. If it may not, the user is told what to do.
export function requireAccess() {
  if (!access.mayAct) showToast(formatting.sentence(access.whyNot ?? "the server has not answered yet"), { isError: true });
  return access.mayAct;
}

// A dialog closes with its view, and after any erasure, since it may quote what was erased.
function openDialog(className, signal) {
  const dialog = Object.assign(document.createElement("dialog"), { className });
  const closing = new AbortController();
  dialog.addEventListener("close", () => {
    closing.abort();
    dialog.remove();
  });
  signal.addEventListener("abort", () => dialog.close(), { signal: closing.signal });
  subscribe("erased", () => dialog.close(), closing.signal);
  return document.body.appendChild(dialog);
}

// Shows a form. `submit` is given the fields' values by name. If it fails, the form stays open and says why.
export function showForm({ title, contents, verb, isDangerous = false, submit }, signal) {
  const dialog = openDialog("form", signal);
  dialog.ariaLabel = title;
  let error = null;
  let isBusy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    const values = Object.fromEntries(new FormData(event.target));
    [error, isBusy] = [null, true];
    draw();
    try {
      await submit(values);
      dialog.close();
    } catch (failure) {
      [error, isBusy] = [failure, false];
      if (dialog.open) draw();
      else reportError(failure);
    }
  }

  function draw() {
    render(dialog, h("form", { onsubmit },
      h("h2", {}, title),
      contents,
      error && h("p.error", { role: "alert" }, withCode(error.message)),
      h("div.buttons", {},
        h("button", { type: "button", onclick: () => dialog.close() }, isBusy ? "Hide" : "Cancel"),
        h(isDangerous ? "button.danger" : "button.primary", { "aria-disabled": isBusy && "true" }, isBusy ? "Working…" : verb),
      ),
    ));
  }

  draw();
  dialog.showModal();
}

export const field = (label, control, hint) => h("label.field", {}, h("span", {}, label), control, hint && h("small", {}, hint));
export const checkbox = (label, name, checked = false) => h("label.check", {}, h("input", { type: "checkbox", name, checked }), label);

// Shows an image as large as the window allows. A click on it shows its own size, and a click beside it closes it.
export function showImage(source, signal) {
  const dialog = openDialog("image", signal);
  dialog.ariaLabel = "An image in the conversation";
  dialog.addEventListener("click", (event) => (event.target.matches("img") ? event.target.classList.toggle("full-size") : dialog.close()));
  render(dialog, h("button", { "aria-label": "Close" }, "✕"), h("img", { src: source, alt: dialog.ariaLabel }));
  dialog.showModal();
}
