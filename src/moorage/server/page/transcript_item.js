// One item of a transcript. Its body is HTML from the server.

import { h } from "./dom.js";
import { sessionLink } from "./router.js";
import { setServerHtml } from "./trusted.js";
import * as formatting from "./formatting.js";

// `marks` are the words to highlight if the item is the target of a link, and else null. `onFill` is given the body
// whenever that has been made anew.
export function transcriptItem(item, { marks, linkTo, onExpand, onFill }) {
  function fill(body) {
    setServerHtml(body, item.html);
    if (marks?.length) highlight(body, marks);
    for (const image of body.querySelectorAll("img")) Object.assign(image, { tabIndex: 0, role: "button", title: "Enlarge" });
    const rest = item.isWhole ? create("p", "note", "An export has the rest.") : create("button", "more", "Show all of it");
    if (!item.isWhole) rest.onclick = () => onExpand(item.seq);
    if (item.cut) (body.querySelector("details") ?? body).append(rest);
    onFill(body, item.key);
  }

  const attributes = { key: item.key, "data-seq": item.seq, "data-key": item.key, class: marks && "target", tabindex: marks && -1 };
  return h(`div.item.${item.kind}.${item.role ?? "aside"}`, attributes,
    item.speaker && h("h2.speaker", {}, item.speaker, item.at && h("time", { datetime: item.at }, formatting.dateTime(item.at))),
    item.html && h("div.body", { fill, version: `${marks?.join("\n") ?? ""}\n${item.cut && item.isWhole}\n${item.html}` }),
    item.session && h("a.jump", { href: sessionLink(item.session) }, h("b", {}, "↳ Subagent"), h("span", {}, item.subject), h("small", {}, item.outcome)),
    item.insteadOf && h("a.jump.mark", { href: linkTo(item.insteadOf) }, item.name),
    !["usage", "subagent", "branch"].includes(item.kind) && h("a.place", { href: linkTo(item.seq), title: "Link to this entry" }, `#${item.seq}`),
  );
}

const create = (tag, className, textContent) => Object.assign(document.createElement(tag), { className, textContent });

// Wraps each of the terms in <mark>.
function highlight(element, terms) {
  const pattern = new RegExp(`(${terms.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "i");
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) if (pattern.test(walker.currentNode.data)) nodes.push(walker.currentNode);
  for (const node of nodes) {
    const pieces = new DocumentFragment();
    node.data.split(pattern).forEach((piece, index) => pieces.append(index % 2 === 1 ? create("mark", "", piece) : piece));
    node.replaceWith(pieces);
  }
}
