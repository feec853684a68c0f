// A file's unified diff, which can be folded.

import { h } from "./dom.js";
import * as formatting from "./formatting.js";

const LINE_CLASSES = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };

// `diff` may start with a header, which is left out.
export function fileDiff(path, remark, diff, isOpen) {
  const all = formatting.visible(diff).replace(/\n$/, "").split("\n");
  const firstHunk = all.findIndex((line) => line.startsWith("@@"));
  const lines = firstHunk < 0 ? [] : all.slice(firstHunk);
  return h("details", { key: path, open: isOpen },
    h("summary", {}, h("bdi", {}, formatting.visible(path)), h("small", {}, ` ${remark}`)),
    lines.length > 0 && h("pre.net-diff", { tabindex: 0 }, lines.map((line) => h("span", { class: LINE_CLASSES[line[0]] }, `${line}\n`))),
  );
}
