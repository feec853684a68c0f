// A transcript scrolls through a session's timeline. It follows the end, and otherwise keeps the user's place: the item
// at the top, what is unfolded, and how far each long output is scrolled. That place is stored in the history entry.

import { showImage } from "./dialogs.js";
import { h, render } from "./dom.js";
import { createLoader } from "./loading.js";
import { statusMessage } from "./messages.js";
import { savePlace } from "./router.js";
import { Timeline } from "./timeline.js";
import { transcriptItem } from "./transcript_item.js";

const PRELOAD_PIXELS = 700;

export class Transcript {
  error = null;
  #element;
  #timeline;
  #loader;
  #view;
  #target = {}; // What the URL points at: a seq or a subagent, and the words to highlight.
  #unfolded = {}; // By an item's key, whether the user has unfolded or folded it.
  #scrolls = {}; // By an item's key, how far each of its long outputs is scrolled.
  #followsTail = false;
  #lastScrollTop = 0;
  #entriesSeen = null;
  #pending = {}; // The work that waits for the loader.

  // `view` has the session's `choice` of id, agent and scope, `linkTo(seq)`, and `onChange()`.
  constructor(element, view, signal) {
    [this.#element, this.#view, this.#timeline] = [element, view, new Timeline(view.choice)];
    this.#loader = createLoader((requestSignal) => this.#load(requestSignal), (error) => this.#fail(error), signal, 30);
    element.addEventListener("scroll", (event) => this.#onScroll(event), { passive: true, capture: true });
    element.addEventListener("toggle", ({ target }) => (this.#unfolded[keyOf(target)] = target.open), { capture: true });
    element.addEventListener("keydown", (event) => this.#onKey(event));
    element.addEventListener("click", ({ target }) => {
      if (target.closest("summary, a, button")) this.#followsTail = false;
      if (target.matches("img")) showImage(target.src, signal);
    });
    this.#draw();
    const resizeObserver = new ResizeObserver(() => this.#followsTail && this.#scrollTo(element.scrollHeight));
    for (const each of [element, element.firstChild]) resizeObserver.observe(each);
    signal.addEventListener("abort", () => resizeObserver.disconnect());
    savePlace(element, () => !this.#pending.jump && this.#place(), signal);
  }

  get session() {
    return this.#timeline.session;
  }

  // How many entries have arrived since the user was last at the end.
  get unseenCount() {
    return this.#followsTail || !this.session ? 0 : this.session.eventCount - (this.#entriesSeen ?? Infinity);
  }

  // Goes to what the URL names, unless the user has a saved place in it.
  open({ seq, mark, subagent, at }, place) {
    this.#target = { seq: Number(seq) || null, subagent, marks: mark?.split("\n").filter(Boolean) ?? [] };
    if (place) [this.#unfolded, this.#scrolls] = [place.unfolded ?? {}, place.scrolls ?? {}];
    if (place) this.#jump({ where: { around: place.anchor?.seq }, place });
    else this.#jump({ where: subagent ? { at } : { around: this.#target.seq ?? undefined }, showsTarget: Boolean(subagent || this.#target.seq) });
  }

  goToStart() {
    this.#jump({ where: { after: 0 } });
  }

  goToEnd() {
    this.#jump({ where: {} });
  }

  reload() {
    this.#pending.reload = true;
    this.#loader.restart();
  }

  catchUp() {
    this.#pending.newer = true;
    this.#loader.schedule();
  }

  // A subagent's row may be new, or be among the items that catching up does not load again.
  updateSubagent(id) {
    const row = this.#timeline.items.find((item) => item.session?.id === id);
    if (!row || this.#timeline.isSettled(row.seq)) this.#pending.reload = true;
    this.catchUp();
  }

  #jump(jump) {
    this.#pending.jump = jump;
    this.#loader.restart();
  }

  async #load(signal) {
    const [timeline, pending] = [this.#timeline, this.#pending];
    if (pending.jump) {
      const wholeSeqsOf = (items) => [...(pending.jump.place?.wholeSeqs ?? []), ...items.filter((item) => this.#isTarget(item)).map((item) => item.seq)];
      Object.assign(pending, { reload: false, newer: false });
      (await timeline.loadAt(pending.jump.where, wholeSeqsOf, signal))();
      this.#arrive(pending.jump);
    } else if (pending.reload) {
      await this.#complete("reload", timeline.reload(signal));
    } else if (pending.wholeSeq) {
      await this.#complete("wholeSeq", timeline.loadWhole(pending.wholeSeq, signal));
    } else if (this.#needsOlder()) {
      this.#apply(await timeline.loadOlder(signal));
    } else if (this.#needsNewer() || pending.newer) {
      const isNearby = this.#needsNewer() || timeline.newerCursor === null;
      await this.#complete("newer", isNearby ? timeline.loadNewer(signal) : timeline.loadFacts(signal));
    } else {
      return;
    }
    // The end can be too far ahead to reach page by page.
    if (this.#followsTail && timeline.newerCursor !== null) pending.jump = { where: {} };
    if (this.#followsTail || this.#entriesSeen === null) this.#entriesSeen = this.session.eventCount;
    this.error = null;
    this.#view.onChange();
    this.#loader.schedule();
  }

  // Applies a load that some pending work asked for. If it fails, the work stays pending.
  async #complete(name, loading) {
    const request = this.#pending[name];
    this.#pending[name] = false;
    const change = await loading.catch((error) => {
      this.#pending[name] ||= request;
      throw error;
    });
    this.#apply(change);
  }

  #fail(error) {
    this.error = error;
    this.#view.onChange();
  }

  // Changes the items, and keeps those in view where they are, which not every browser does by itself.
  #apply(change) {
    const anchor = this.#anchor();
    change();
    this.#timeline.trimAround(anchor?.seq ?? Infinity);
    this.#draw();
    this.#scrollToAnchor(anchor);
  }

  #arrive({ where, place, showsTarget }) {
    this.#pending.jump = null;
    this.#followsTail = Object.values(where).every((value) => value == null);
    this.#stopScrollAnimation();
    this.#draw();
    const target = this.#element.querySelector(".target");
    if (showsTarget && target) {
      for (const details of this.#element.querySelectorAll(".target details")) details.open = true;
      this.#scrollToAnchor({ key: target.dataset.key, offset: 24 });
      const mark = this.#element.querySelector(".target details > :not(summary) mark") ?? this.#element.querySelector(".target mark");
      mark?.scrollIntoView({ block: "center" });
      this.#lastScrollTop = this.#element.scrollTop;
    } else if (where.after === 0) {
      this.#scrollTo(0);
    } else {
      this.#scrollToAnchor(place?.anchor ?? (where.around && { seq: where.around, offset: 24 }));
    }
    // Tab goes on from the focus, and the keys scroll whatever has it.
    const link = place?.focusKey && this.#itemElement({ key: place.focusKey })?.querySelector("a.jump, summary");
    const isTyping = document.activeElement.matches("input");
    if (!isTyping) (link || (showsTarget && target) || this.#element).focus({ preventScroll: true, focusVisible: false });
  }

  // Chromium goes on animating a key's scroll from wherever a script moves it to. Hiding the element ends that.
  #stopScrollAnimation() {
    this.#element.style.display = "none";
    this.#element.getBoundingClientRect(); // This makes the browser lay the page out now.
    this.#element.style.display = "";
  }

  #place() {
    const focusKey = this.#element.contains(document.activeElement) ? keyOf(document.activeElement) : undefined;
    return { anchor: this.#anchor(), unfolded: this.#unfolded, scrolls: this.#scrolls, wholeSeqs: this.#timeline.wholeSeqs, focusKey };
  }

  // Returns the first item in view and where it is, or null while the end is being followed.
  #anchor() {
    const top = this.#followsTail ? null : this.#itemElements().find((each) => this.#offsetOf(each) + each.offsetHeight > 0);
    return top ? { seq: Number(top.dataset.seq), key: top.dataset.key, offset: this.#offsetOf(top) } : null;
  }

  #scrollToAnchor(anchor) {
    const item = anchor && this.#itemElement(anchor);
    if (this.#followsTail) this.#scrollTo(this.#element.scrollHeight);
    else if (item) this.#scrollTo(this.#element.scrollTop + this.#offsetOf(item) - anchor.offset);
  }

  #scrollTo(top) {
    if (Math.abs(top - this.#element.scrollTop) >= 1) this.#element.scrollTop = top; // Setting it stops a fling.
    this.#lastScrollTop = this.#element.scrollTop;
  }

  #itemElement({ key, seq }) {
    const all = this.#itemElements();
    return all.find((each) => each.dataset.key === key) ?? (seq && (all.find((each) => Number(each.dataset.seq) >= seq) ?? all.at(-1)));
  }

  #itemElements = () => [...this.#element.firstChild.children];
  #offsetOf = (element) => element.getBoundingClientRect().top - this.#element.getBoundingClientRect().top;
  #pixelsBelow = () => this.#element.scrollHeight - this.#element.scrollTop - this.#element.clientHeight;
  #needsOlder = () => this.#timeline.olderCursor !== null && this.#element.scrollTop < PRELOAD_PIXELS;
  #needsNewer = () => this.#timeline.newerCursor !== null && this.#pixelsBelow() < PRELOAD_PIXELS;

  #isTarget(item) {
    const { seq, subagent } = this.#target;
    return subagent ? item.session?.id === subagent : Boolean(seq) && [item.seq, item.resultSeq].includes(seq) && !["usage", "subagent"].includes(item.kind);
  }

  #onScroll({ target }) {
    if (target !== this.#element) {
      this.#scrolls[keyOf(target)] = [...target.closest(".item").querySelectorAll("pre.long")].map((each) => each.scrollTop);
      return;
    }
    // Only the user's own scrolling starts or stops following the end.
    const moved = this.#element.scrollTop - this.#lastScrollTop;
    const isAtEnd = this.#timeline.newerCursor === null && this.#pixelsBelow() < 4;
    this.#lastScrollTop = this.#element.scrollTop;
    if (moved < 0 && !isAtEnd) this.#followsTail = false;
    if (moved > 0 && isAtEnd && !this.#followsTail) {
      [this.#followsTail, this.#entriesSeen] = [true, this.session.eventCount];
      this.#view.onChange();
    }
    if (this.#needsOlder() || this.#needsNewer()) this.#loader.schedule();
  }

  #onKey(event) {
    if (event.target.matches("pre, table") || event.shiftKey || event.altKey) return;
    if (event.key === "Home") this.goToStart();
    else if (event.key === "End") this.goToEnd();
    else if (event.key === "Enter" && event.target.matches("img")) event.target.click();
    else return;
    event.preventDefault();
  }

  #draw() {
    const items = this.#timeline.items;
    const filled = [];
    const shared = {
      linkTo: this.#view.linkTo,
      onFill: (body, key) => filled.push([body, key]),
      onExpand: (seq) => {
        this.#pending.wholeSeq = seq;
        this.#loader.restart();
      },
    };
    render(this.#element,
      h("div.items", {}, items.map((item) => transcriptItem(item, { ...shared, marks: this.#isTarget(item) ? this.#target.marks : null }))),
      this.session && !items.length && statusMessage("Nothing has been said in this session yet."),
    );
    for (const [body, key] of filled) {
      if (key in this.#unfolded) body.querySelector("details")?.toggleAttribute("open", this.#unfolded[key]);
      if (key in this.#scrolls) body.querySelectorAll("pre.long").forEach((output, index) => (output.scrollTop = this.#scrolls[key][index] ?? 0));
    }
  }
}

const keyOf = (element) => element.closest(".item")?.dataset.key;
