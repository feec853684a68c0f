// A transcript shows a window of a session's items. It loads pages in both directions, drops distant items, and follows the tail.

import { createLoader, get } from "./api.js";
import { h, memoizeElements, parseServerHtml, setChildren, statusMessage, syncChildren } from "./dom.js";
import { saveScrollPosition, sessionLink } from "./router.js";
import * as formatting from "./formatting.js";

const PAGE_ENTRIES = 80;
const MAX_ITEMS = 700;
const PRELOAD_PIXELS = 700;

export class Transcript {
  items = [];
  message = h("div");
  #list = h("div.items");
  #toElements = memoizeElements((item) => this.#buildItem(item));
  #olderCursor = null;
  #newerCursor = null;
  #settledSeq = 0;
  #pendingJump = null;
  #seqToExpand = null;
  #needsRefresh = false;
  #followsTail = false;
  #highlightTerms = [];

  constructor(session, signal) {
    this.session = session;
    this.element = h("section.transcript", { tabindex: 0, "aria-label": "Transcript" }, this.#list, this.message);
    this.loader = createLoader((requestSignal) => this.#load(requestSignal), session.onError, signal, 30);
    this.element.addEventListener("scroll", () => this.#onScroll(), { passive: true });
    this.#list.addEventListener("click", (event) => {
      if (event.target.closest("summary")) this.#followsTail = false;
    });
    const resizeObserver = new ResizeObserver(() => {
      if (this.#followsTail) this.#scrollToEnd();
    });
    resizeObserver.observe(this.#list);
    resizeObserver.observe(this.element);
    signal.addEventListener("abort", () => resizeObserver.disconnect());
    saveScrollPosition(this.element, () => !this.#pendingJump && this.#position(), signal);
  }

  // Starts at the entry that the URL names, unless the user had scrolled away from it.
  open({ seq, mark }, savedPosition) {
    const target = Number(seq) || undefined;
    this.#highlightTerms = mark?.split("\n") ?? [];
    this.jumpTo({ ...(savedPosition ?? (target && { around: target })), target });
  }

  jumpTo(where) {
    this.#pendingJump = where;
    this.loader.restart();
  }

  reload() {
    this.jumpTo(this.#pendingJump ?? this.#position());
  }

  catchUp() {
    this.#needsRefresh = true;
    this.loader.schedule();
  }

  hasSubagent(id) {
    return this.items.some((item) => item.session?.id === id);
  }

  #position() {
    const top = this.#firstInView();
    return this.#followsTail || !top ? {} : { around: Number(top.dataset.seq), offset: this.#offsetOf(this.#elementAt(top.dataset.seq)) };
  }

  #offsetOf = (element) => element.getBoundingClientRect().top - this.element.getBoundingClientRect().top;
  #elementAt = (seq) => [...this.#list.children].find((each) => Number(each.dataset.seq) >= seq) ?? this.#list.lastElementChild;
  #firstInView = () => [...this.#list.children].find((each) => this.#offsetOf(each) + each.offsetHeight > 0);
  #pixelsBelow = () => this.element.scrollHeight - this.element.scrollTop - this.element.clientHeight;
  #needsOlder = () => this.#olderCursor !== null && this.element.scrollTop < PRELOAD_PIXELS;
  #needsNewer = () => this.#newerCursor !== null && this.#pixelsBelow() < PRELOAD_PIXELS;

  #scrollToEnd() {
    this.element.scrollTop = this.element.scrollHeight;
    this.lastScrollTop = this.element.scrollTop;
  }

  #onScroll() {
    // Only scrolling up stops following the tail. Growing content does not.
    if (this.#newerCursor === null && this.#pixelsBelow() < 4) this.#followsTail = true;
    else if (this.element.scrollTop < this.lastScrollTop) this.#followsTail = false;
    this.lastScrollTop = this.element.scrollTop;
    if (this.#needsOlder() || this.#needsNewer()) this.loader.schedule();
  }

  async #fetchPage(where, requestSignal) {
    const page = await get(`${this.session.path}/timeline`, { ...this.session.sessionParams, html: true, limit: PAGE_ENTRIES, ...where }, requestSignal);
    this.session.onSession(page.session);
    return page;
  }

  async #load(requestSignal) {
    if (this.#pendingJump) {
      const { around, after, target } = this.#pendingJump;
      this.#showJumpResult(await this.#fetchPage({ around, after, whole: target }, requestSignal), this.#pendingJump);
    } else if (this.#seqToExpand) {
      const seq = this.#seqToExpand;
      const { items } = await this.#fetchPage({ after: seq - 1, limit: 1, whole: seq }, requestSignal);
      this.#seqToExpand = null;
      this.#replaceItems([...this.items.filter((item) => item.seq < seq), ...items.map((item) => ({ ...item, isExpanded: true })), ...this.items.filter((item) => item.seq > seq)]);
    } else if (this.#needsOlder()) {
      const page = await this.#fetchPage({ before: this.#olderCursor }, requestSignal);
      this.#olderCursor = page.nextBefore;
      this.#replaceItems([...page.items, ...this.items]);
    } else if (this.#needsNewer() || (this.#needsRefresh && this.#newerCursor === null)) {
      await this.#loadNewer(requestSignal);
    } else {
      return;
    }
    this.loader.schedule();
  }

  async #loadNewer(requestSignal) {
    const after = Math.max(Math.min(this.#settledSeq, this.#newerCursor ?? Infinity), (this.#olderCursor ?? 0) - 1);
    this.#needsRefresh = false;
    const page = await this.#fetchPage({ after }, requestSignal).catch((error) => {
      this.#needsRefresh = true;
      throw error;
    });
    [this.#newerCursor, this.#settledSeq] = [page.nextAfter, page.settledSeq];
    if (this.#followsTail && page.nextAfter !== null) this.#pendingJump = {}; // The tail is too far ahead to reach page by page.
    const expanded = this.items.filter((item) => item.isExpanded);
    const fresh = page.items.map((item) => (item.cut && expanded.find((each) => each.seq === item.seq && each.subject === item.subject)) || item);
    this.#replaceItems([...this.items.filter((item) => item.seq <= after), ...fresh]);
  }

  #showJumpResult(page, { around, after, offset, target }) {
    [this.#olderCursor, this.#newerCursor, this.#settledSeq, this.#pendingJump] = [page.nextBefore, page.nextAfter, page.settledSeq, null];
    this.#followsTail = around === undefined && after === undefined;
    const isTarget = (item) => target && [item.seq, item.resultSeq].includes(target) && item.kind !== "usage";
    this.items = page.items.map((item) => (isTarget(item) ? { ...item, isExpanded: true } : item));
    this.#draw();
    const targets = [...this.#list.children].filter((each, index) => each.classList.toggle("target", Boolean(isTarget(this.items[index]))));
    for (const each of targets) each.querySelector("details")?.setAttribute("open", "");
    const firstMatch = targets.map((each) => highlight(each, this.#highlightTerms)).find(Boolean);
    if (this.#followsTail) this.#scrollToEnd();
    else if (after !== undefined || !this.items.length) this.element.scrollTop = 0;
    else if (offset !== undefined) this.element.scrollTop += this.#offsetOf(this.#elementAt(around)) - offset;
    else if (firstMatch) firstMatch.scrollIntoView({ block: "center" });
    else this.element.scrollTop += this.#offsetOf(targets[0] ?? this.#elementAt(around)) - 24;
    this.lastScrollTop = this.element.scrollTop;
  }

  // Keeps the visible content in place, which not every browser does by itself.
  #replaceItems(items) {
    const top = this.#followsTail ? null : this.#firstInView();
    const seq = top ? Number(top.dataset.seq) : Infinity;
    const offset = top && this.#offsetOf(this.#elementAt(seq));
    this.items = this.#trim(items, seq);
    this.#draw();
    if (this.#followsTail) this.#scrollToEnd();
    else if (top && this.items.length) this.element.scrollTop += this.#offsetOf(this.#elementAt(seq)) - offset;
  }

  #trim(items, seqInView) {
    if (items.length <= MAX_ITEMS) return items;
    if (items.filter((item) => item.seq < seqInView).length > items.length / 2) {
      this.#olderCursor = items.at(-MAX_ITEMS).seq;
      return items.filter((item) => item.seq >= this.#olderCursor);
    }
    this.#newerCursor = items[MAX_ITEMS - 1].seq;
    return items.filter((item) => item.seq <= this.#newerCursor);
  }

  #draw() {
    const opened = new Set([...this.#list.querySelectorAll("details[open]")].map((each) => each.parentElement.dataset.key));
    const before = new Set(this.#list.children);
    const elements = this.#toElements(this.items);
    for (const each of elements) if (!before.has(each) && opened.has(each.dataset.key)) each.querySelector("details")?.setAttribute("open", "");
    syncChildren(this.#list, elements);
    setChildren(this.message, !this.items.length && statusMessage("Nothing has been said in this session yet."));
  }

  #buildItem(item) {
    const element = h(`div.item.${item.kind}.${item.role ?? "aside"}`, { "data-seq": item.seq, "data-key": `${item.seq} ${item.kind} ${item.subject}` },
      item.speaker && h("h2.speaker", {}, item.speaker, item.at && h("time", { datetime: item.at }, formatting.dateTime(item.at))),
      item.html && parseServerHtml(item.html),
      item.session && h("a.jump", { href: sessionLink(item.session) }, h("b", {}, "↳ Subagent"), h("span", {}, item.subject), h("small", {}, item.outcome)),
      item.insteadOf && h("a.jump.mark", { href: this.session.linkTo(item.insteadOf) }, item.name),
      !["usage", "subagent", "branch"].includes(item.kind) && h("a.place", { href: this.session.linkTo(item.seq), title: "Link to this entry" }, `#${item.seq}`),
    );
    if (item.cut) {
      const expand = () => {
        this.#seqToExpand = item.seq;
        this.#followsTail = false;
        this.loader.restart();
      };
      const more = h("button.more", { onclick: expand }, "Show all of it");
      (element.querySelector("details") ?? element).append(item.isExpanded ? h("p.note", {}, "An export has the rest.") : more);
    }
    return element;
  }
}

// Wraps each of the terms in <mark>, and returns the first match.
function highlight(element, terms) {
  if (!terms.length || element.querySelector("mark")) return element.querySelector("mark");
  const pattern = new RegExp(`(${terms.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "i");
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) if (!walker.currentNode.parentElement.closest(".speaker, .place")) nodes.push(walker.currentNode);
  for (const node of nodes.filter((each) => pattern.test(each.data))) {
    node.replaceWith(setChildren(new DocumentFragment(), node.data.split(pattern).map((piece, index) => (index % 2 === 1 ? h("mark", {}, piece) : piece))));
  }
  return element.querySelector("mark");
}
