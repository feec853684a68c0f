// Helpers that build elements. Strings become text nodes, so nothing in a transcript is ever parsed as HTML.

export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

// The one exception: HTML that the server made, with all text escaped. The page's policy allows no other.
const policy = window.trustedTypes?.createPolicy("rendered", { createHTML: (html) => html });

export function rendered(html) {
  const template = document.createElement("template");
  template.innerHTML = policy ? policy.createHTML(html) : html;
  return template.content;
}

// An empty, loading or error state. `Backticks` in the advice mark a command.
export function state(title, advice = "", ...more) {
  const pieces = advice.split("`").map((piece, at) => (at % 2 ? h("code", {}, piece) : piece));
  return h("div.state", { role: "status" }, h("p.lead", {}, title), advice && h("p", {}, pieces), more);
}

export const loading = () => h("div.state.loading", { role: "status" }, "Loading…");

export function failure(error, retry) {
  const advice = error.status ? "" : "Start it again with `moorage web`; this page reconnects by itself.";
  return state(error.message, advice, h("button", { onclick: retry }, "Try again"));
}

// Makes these elements the children of `parent`. Those already there are not moved, so they keep their focus.
export function arrange(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  elements.forEach((element, at) => {
    if (parent.children[at] !== element) parent.insertBefore(element, parent.children[at] ?? null);
  });
}

// Returns a function that maps records to elements, and rebuilds an element only if its record has changed.
export function reusing(build) {
  let built = new Map();
  return (records) => {
    const before = built;
    built = new Map();
    return records.map((record) => {
      let key = JSON.stringify(record);
      while (built.has(key)) key += "+";
      built.set(key, before.get(key) ?? build(record));
      return built.get(key);
    });
  };
}
