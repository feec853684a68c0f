// These helpers build elements. Strings become text nodes, so nothing in a transcript is ever parsed as HTML.

// Creates an element from a name such as "div.row" or "svg:rect". Attributes that start with "on" are event listeners.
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
  return setChildren(element, ...children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

// The only HTML that is parsed comes from the server, which escapes all text. The page's policy allows no other.
const policy = window.trustedTypes?.createPolicy("rendered", { createHTML: (html) => html });

export function parseServerHtml(html) {
  const template = document.createElement("template");
  template.innerHTML = policy ? policy.createHTML(html) : html;
  return template.content;
}

// Returns the message for an empty, loading or failed view. `Backticks` in the advice mark a command.
export function statusMessage(title, hint = "", ...actions) {
  const pieces = hint.split("`").map((piece, index) => (index % 2 === 1 ? h("code", {}, piece) : piece));
  return h("div.state", { role: "status" }, h("p.state-title", {}, title), hint && h("p", {}, pieces), actions);
}

export const loadingMessage = () => h("div.state.loading", { role: "status" }, "Loading…");

export function errorMessage(error, retry) {
  const hint = error.status ? "" : "Start it again with `moorage web`; this page reconnects by itself.";
  return statusMessage(error.message, hint, h("button", { onclick: retry }, "Try again"));
}

// Makes these elements the children of `parent`. Those already there are not moved, so they keep their focus.
export function syncChildren(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  elements.forEach((element, index) => {
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
  });
}

// Returns a function that maps records to elements, and rebuilds an element only if its record has changed.
export function memoizeElements(build) {
  let cache = new Map();
  return (records) => {
    const previous = cache;
    cache = new Map();
    return records.map((record) => {
      let key = JSON.stringify(record);
      while (cache.has(key)) key += "+";
      cache.set(key, previous.get(key) ?? build(record));
      return cache.get(key);
    });
  };
}
