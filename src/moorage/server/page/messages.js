// What a view shows in place of its content: that it is empty, is loading, or has failed.

import { access } from "./api.js";
import { h } from "./dom.js";

// `Backticks` in a text mark a command.
export const withCode = (text) => text.split("`").map((piece, index) => (index % 2 === 1 ? h("code", {}, piece) : piece));

export function statusMessage(title, hint = "", ...actions) {
  return h("div.state", { role: "status" }, h("p.state-title", {}, title), hint && h("p", {}, withCode(hint)), actions);
}

export const loadingMessage = () => h("div.state.loading", { key: "loading", role: "status" }, "Loading…");

export function errorMessage(error, retry) {
  const hint = error.status ? "" : `${restartAdvice()} This page reconnects by itself.`;
  return statusMessage(error.message, hint, h("button", { onclick: retry }, "Try again"));
}

export function restartAdvice() {
  const isLocal = ["localhost", "127.0.0.1", "[::1]"].includes(location.hostname) && location.protocol === "http:";
  return isLocal ? `If it has stopped, run \`moorage web --port ${location.port || 80}${access.mayAct ? " --act" : ""}\`.` : "If it has stopped, start it again on its machine.";
}

export const missingSession = (hint = "") => statusMessage("This session is not in the store.", hint, h("a", { href: "#/" }, "List the sessions"));

// Returns what `show` makes of a resource's value, or a message while there is none.
export function whenLoaded(resource, show) {
  if (resource.value) return show(resource.value);
  return resource.error ? errorMessage(resource.error, resource.restart) : loadingMessage();
}
