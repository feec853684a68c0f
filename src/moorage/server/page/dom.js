// A small renderer. A view describes what it shows with `h`, and `render` changes only the elements that differ.
// The other elements stay, and with them their focus, selection, scroll position and whatever was typed or unfolded.
// Strings become text nodes, so nothing in a transcript is ever parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";
const descriptions = new WeakMap(); // For each element that was rendered, its last description.
const childrenByKey = new WeakMap();

// Describes an element, by a name such as "div.row" or "svg:rect". Some attributes have a special meaning:
//   key       tells it from its siblings in a list, wherever it moves
//   onclick   and the like are event listeners
//   .value    and other names with a dot are properties
//   style     is an object of CSS properties
//   fill      is a function that makes the element's contents itself. It is called again only when `version` changes
// An attribute is set only when its description changes, so a user's change to it is not undone.
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const className = [...classes, attributes.class].filter(Boolean).join(" ");
  return { tag, attributes: { ...attributes, class: className || null }, children };
}

export function render(parent, ...children) {
  const previous = childrenByKey.get(parent) ?? new Map();
  const current = new Map();
  for (const [key, child] of withKeys(children, "")) {
    const fullKey = unique(`${key} ${child.tag ?? "text"}`, current);
    current.set(fullKey, update(previous.get(fullKey), child));
  }
  childrenByKey.set(parent, current);
  arrange(parent, [...current.values()]);
}

// A child without a key is known by its position. Empty positions count, so one that is left out moves no other.
function* withKeys(children, path) {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* withKeys(child, `${path}${index}.`);
    else if (child?.attributes?.key != null) yield [`${path}#${child.attributes.key}`, child];
    else if (child || child === 0) yield [`${path}${index}`, child];
  }
}

function unique(key, taken) {
  return taken.has(key) ? unique(`${key}+`, taken) : key;
}

function update(node, description) {
  if (!description.tag) {
    if (node && node.data !== String(description)) node.data = description;
    return node ?? document.createTextNode(description);
  }
  const { tag, attributes, children } = description;
  const element = node ?? (tag.startsWith("svg:") ? document.createElementNS(SVG, tag.slice(4)) : document.createElement(tag));
  const before = descriptions.get(element)?.attributes ?? {};
  descriptions.set(element, description);
  // The children come first, because a select takes only a value that is among its options.
  if (attributes.fill && (!node || before.version !== attributes.version)) attributes.fill(element);
  else if (!attributes.fill && !tag.includes("-")) render(element, ...children);
  for (const name of Object.keys({ ...before, ...attributes })) {
    if (before[name] !== attributes[name]) setAttribute(element, name, attributes[name], before[name]);
  }
  return element;
}

function setAttribute(element, name, value, before) {
  if (["key", "fill", "version"].includes(name)) return;
  if (name.startsWith("on")) element.addEventListener(name.slice(2), callListener);
  else if (name.startsWith(".")) setProperty(element, name.slice(1), value);
  else if (name === "style") for (const property in { ...before, ...value }) element.style.setProperty(property, value?.[property] ?? "");
  else if (value === false || value == null) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}

function setProperty(element, name, value) {
  if (element[name] !== value) element[name] = value; // Setting an input's own value again would move its caret.
}

function callListener(event) {
  descriptions.get(event.currentTarget).attributes[`on${event.type}`]?.(event);
}

// Puts the nodes in order. One that has the focus would lose it if it were moved, so the others move around it.
function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
