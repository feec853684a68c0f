// A window of a session's items. It loads pages in both directions, drops distant items, and follows the tail.

import { get, repeater } from "./api.js";
import { arrange, fill, h, rendered, reusing, state } from "./dom.js";
import { remember, sessionLink } from "./place.js";
import * as words from "./words.js";

const PAGE = 80; // entries
const MOST_ITEMS = 700;
const NEAR_PIXELS = 700;

export class Transcript {
  items = [];
  message = h("div");
  #list = h("div.items");
  #elements = reusing((item) => this.#build(item));
  #before = null;
  #after = null;
  #settled = 0;
  #jump = null;
  #whole = null;
  #isBehind = false;
  #follows = false;
  #marks = [];

  constructor(session, signal) {
    this.session = session;
    this.element = h("section.transcript", { tabindex: 0, "aria-label": "Transcript" }, this.#list, this.message);
    this.loader = repeater((stopped) => this.#load(stopped), session.failed, signal, 30);
    this.element.addEventListener("scroll", () => this.#scrolled(), { passive: true });
    this.#list.addEventListener("click", (event) => event.target.closest("summary") && (this.#follows = false));
    const watcher = new ResizeObserver(() => this.#follows && this.#toTheEnd());
    watcher.observe(this.#list);
    watcher.observe(this.element);
    signal.addEventListener("abort", () => watcher.disconnect());
    remember(this.element, () => !this.#jump && this.#position(), signal);
  }

  // Starts at the entry that the URL names, unless the user had scrolled away from it.
  open({ seq, mark }, saved) {
    const target = Number(seq) || undefined;
    this.#marks = mark?.split("\n") ?? [];
    this.go({ ...(saved ?? (target && { around: target })), target });
  }

  go(where) {
    this.#jump = where;
    this.loader.now();
  }

  reload() {
    this.go(this.#jump ?? this.#position());
  }

  catchUp() {
    this.#isBehind = true;
    this.loader.soon();
  }

  hasSubagent(id) {
    return this.items.some((item) => item.session?.id === id);
  }

  #position() {
    const top = this.#firstInView();
    return this.#follows || !top ? {} : { around: Number(top.dataset.seq), offset: this.#offsetOf(this.#elementAt(top.dataset.seq)) };
  }

  #offsetOf = (element) => element.getBoundingClientRect().top - this.element.getBoundingClientRect().top;
  #elementAt = (seq) => [...this.#list.children].find((each) => Number(each.dataset.seq) >= seq) ?? this.#list.lastElementChild;
  #firstInView = () => [...this.#list.children].find((each) => this.#offsetOf(each) + each.offsetHeight > 0);
  #below = () => this.element.scrollHeight - this.element.scrollTop - this.element.clientHeight;
  #wantsOlder = () => this.#before !== null && this.element.scrollTop < NEAR_PIXELS;
  #wantsNewer = () => this.#after !== null && this.#below() < NEAR_PIXELS;

  #toTheEnd() {
    this.element.scrollTop = this.element.scrollHeight;
    this.lastTop = this.element.scrollTop;
  }

  #scrolled() {
    // Only scrolling up stops following the tail. Growing content does not.
    if (this.#after === null && this.#below() < 4) this.#follows = true;
    else if (this.element.scrollTop < this.lastTop) this.#follows = false;
    this.lastTop = this.element.scrollTop;
    if (this.#wantsOlder() || this.#wantsNewer()) this.loader.soon();
  }

  async #page(where, stopped) {
    const page = await get(`${this.session.path}/timeline`, { ...this.session.whose, html: true, limit: PAGE, ...where }, stopped);
    this.session.described(page.session);
    return page;
  }

  async #load(stopped) {
    if (this.#jump) {
      const { around, after, target } = this.#jump;
      this.#land(await this.#page({ around, after, whole: target }, stopped), this.#jump);
    } else if (this.#whole) {
      const seq = this.#whole;
      const { items } = await this.#page({ after: seq - 1, limit: 1, whole: seq }, stopped);
      this.#whole = null;
      this.#show([...this.items.filter((item) => item.seq < seq), ...items.map((item) => ({ ...item, isWhole: true })), ...this.items.filter((item) => item.seq > seq)]);
    } else if (this.#wantsOlder()) {
      const page = await this.#page({ before: this.#before }, stopped);
      this.#before = page.nextBefore;
      this.#show([...page.items, ...this.items]);
    } else if (this.#wantsNewer() || (this.#isBehind && this.#after === null)) {
      await this.#extend(stopped);
    } else {
      return;
    }
    this.loader.soon();
  }

  async #extend(stopped) {
    const after = Math.max(Math.min(this.#settled, this.#after ?? Infinity), (this.#before ?? 0) - 1);
    this.#isBehind = false;
    const page = await this.#page({ after }, stopped).catch((error) => ((this.#isBehind = true), Promise.reject(error)));
    [this.#after, this.#settled] = [page.nextAfter, page.settledSeq];
    if (this.#follows && page.nextAfter !== null) this.#jump = {}; // the tail is too far ahead to reach page by page
    const whole = this.items.filter((item) => item.isWhole);
    const fresh = page.items.map((item) => (item.cut && whole.find((each) => each.seq === item.seq && each.subject === item.subject)) || item);
    this.#show([...this.items.filter((item) => item.seq <= after), ...fresh]);
  }

  #land(page, { around, after, offset, target }) {
    [this.#before, this.#after, this.#settled, this.#jump] = [page.nextBefore, page.nextAfter, page.settledSeq, null];
    this.#follows = around === undefined && after === undefined;
    const isTarget = (item) => target && [item.seq, item.resultSeq].includes(target) && item.kind !== "usage";
    this.items = page.items.map((item) => (isTarget(item) ? { ...item, isWhole: true } : item));
    this.#draw();
    const targets = [...this.#list.children].filter((each, at) => each.classList.toggle("target", Boolean(isTarget(this.items[at]))));
    for (const each of targets) each.querySelector("details")?.setAttribute("open", "");
    const mark = targets.map((each) => highlight(each, this.#marks)).find(Boolean);
    if (this.#follows) this.#toTheEnd();
    else if (after !== undefined || !this.items.length) this.element.scrollTop = 0;
    else if (offset !== undefined) this.element.scrollTop += this.#offsetOf(this.#elementAt(around)) - offset;
    else if (mark) mark.scrollIntoView({ block: "center" });
    else this.element.scrollTop += this.#offsetOf(targets[0] ?? this.#elementAt(around)) - 24;
    this.lastTop = this.element.scrollTop;
  }

  // Keeps the visible content in place, which not every browser does by itself.
  #show(items) {
    const top = this.#follows ? null : this.#firstInView();
    const seq = top ? Number(top.dataset.seq) : Infinity;
    const offset = top && this.#offsetOf(this.#elementAt(seq));
    this.items = this.#trimmed(items, seq);
    this.#draw();
    if (this.#follows) this.#toTheEnd();
    else if (top && this.items.length) this.element.scrollTop += this.#offsetOf(this.#elementAt(seq)) - offset;
  }

  #trimmed(items, seqInView) {
    if (items.length <= MOST_ITEMS) return items;
    if (items.filter((item) => item.seq < seqInView).length > items.length / 2) {
      this.#before = items.at(-MOST_ITEMS).seq;
      return items.filter((item) => item.seq >= this.#before);
    }
    this.#after = items[MOST_ITEMS - 1].seq;
    return items.filter((item) => item.seq <= this.#after);
  }

  #draw() {
    const opened = new Set([...this.#list.querySelectorAll("details[open]")].map((each) => each.parentElement.dataset.key));
    const before = new Set(this.#list.children);
    const elements = this.#elements(this.items);
    for (const each of elements) if (!before.has(each) && opened.has(each.dataset.key)) each.querySelector("details")?.setAttribute("open", "");
    arrange(this.#list, elements);
    fill(this.message, !this.items.length && state("Nothing has been said in this session yet."));
  }

  #build(item) {
    const element = h(`div.item.${item.kind}.${item.role ?? "aside"}`, { "data-seq": item.seq, "data-key": `${item.seq} ${item.kind} ${item.subject}` },
      item.speaker && h("h2.speaker", {}, item.speaker, item.at && h("time", { datetime: item.at }, words.moment(item.at))),
      item.html && rendered(item.html),
      item.session && h("a.jump", { href: sessionLink(item.session) }, h("b", {}, "↳ Subagent"), h("span", {}, item.subject), h("small", {}, item.outcome)),
      item.insteadOf && h("a.jump.mark", { href: this.session.linkTo(item.insteadOf) }, item.name),
      !["usage", "subagent", "branch"].includes(item.kind) && h("a.place", { href: this.session.linkTo(item.seq), title: "Link to this entry" }, `#${item.seq}`),
    );
    if (item.cut) {
      const more = h("button.more", { onclick: () => ((this.#whole = item.seq), (this.#follows = false), this.loader.now()) }, "Show all of it");
      (element.querySelector("details") ?? element).append(item.isWhole ? h("p.note", {}, "An export has the rest.") : more);
    }
    return element;
  }
}

// Wraps each of the words in <mark>, and returns the first.
function highlight(element, wanted) {
  if (!wanted.length || element.querySelector("mark")) return element.querySelector("mark");
  const pattern = new RegExp(`(${wanted.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "i");
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) if (!walker.currentNode.parentElement.closest(".speaker, .place")) nodes.push(walker.currentNode);
  for (const node of nodes.filter((each) => pattern.test(each.data))) {
    node.replaceWith(fill(new DocumentFragment(), node.data.split(pattern).map((piece, at) => (at % 2 ? h("mark", {}, piece) : piece))));
  }
  return element.querySelector("mark");
}
