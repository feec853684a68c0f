// These controls are the filters that only a search has. Each stores its value in the URL.

import { h } from "./dom.js";
import { paramSelect } from "./filters.js";
import { currentRoute, updateParams } from "./router.js";

const ROLES = [["", "Any role"], ["user", "What I said"], ["assistant", "What the agent said"], ["command", "Commands"], ["output", "Output"]];
const NAMES = ["role", "tool", "file", "branch", "failed", "exact"];

export function selectedSearchFilters() {
  return Object.fromEntries(NAMES.map((name) => [name, currentRoute().params[name]?.trim()]));
}

export function searchFilterControls(onChange) {
  return [
    paramSelect("role", "Filter by role", ROLES, onChange),
    textField("tool", "Tool, such as Bash", onChange),
    textField("file", "File, such as db/pool.py", onChange),
    textField("branch", "Git branch", onChange),
    checkbox("failed", "Failed calls", onChange),
    checkbox("exact", "Exact words", onChange),
  ];
}

function textField(name, placeholder, onChange) {
  function oninput(event) {
    updateParams({ [name]: event.target.value }, { replace: true });
    onChange();
  }
  const value = currentRoute().params[name] ?? "";
  return h("input", { type: "search", name, ".value": value, placeholder, "aria-label": `Filter by ${name}`, autocomplete: "off", spellcheck: "false", oninput });
}

function checkbox(name, label, onChange) {
  function onchange(event) {
    updateParams({ [name]: event.target.checked ? "true" : null });
    onChange();
  }
  return h("label.check", {}, h("input", { type: "checkbox", name, ".checked": currentRoute().params[name] === "true", onchange }), label);
}
