// The loaded part of a session: a window of its items, which grows in both directions and drops distant items.

import { get, sessionPath } from "./api.js";

const PAGE_ENTRIES = 80;
const MAX_PAGE_ENTRIES = 500;
const MAX_ITEMS = 700;

export class Timeline {
  session = null;
  olderCursor = null; // Null at the session's start.
  newerCursor = null; // Null at its end.
  #items = [];
  #wholes = new Map(); // By seq, the items of the entries that are shown in full.
  #settledSeq = 0;

  constructor({ id, agent, scope }) {
    this.path = `${sessionPath(id)}/timeline`;
    this.params = { agent, scope, html: true };
  }

  // Each item gets a key, which stays the same when it is loaded again.
  get items() {
    return [...Map.groupBy(this.#items, (item) => item.seq)].flatMap(([seq, items]) => items.map((item, index) => {
      const rank = items.slice(0, index).filter((each) => each.kind === item.kind).length;
      const whole = this.#wholes.get(seq)?.filter((each) => each.kind === item.kind)[rank];
      const isWhole = Boolean(whole?.html) && whole.resultSeq === item.resultSeq;
      return { ...(isWhole ? whole : item), isWhole, key: `${seq} ${item.kind} ${rank}` };
    }));
  }

  get wholeSeqs() {
    return [...this.#wholes.keys()].filter((seq) => this.#items.some((item) => item.seq === seq));
  }

  async #fetch(where, signal) {
    const page = await get(this.path, { ...this.params, limit: PAGE_ENTRIES, ...where }, signal);
    this.session = page.session;
    return page;
  }

  // Each of the loading methods returns a function that applies what it loaded. So an aborted load changes nothing.

  // `where` is empty for the session's end. `wholeSeqsOf` is given the items, and chooses those to load in full.
  async loadAt(where, wholeSeqsOf, signal) {
    const page = await this.#fetch(where, signal);
    // Folded items are short, and those after the chosen one have to fill the window.
    const more = where.around && page.nextAfter !== null ? await this.#fetch({ after: page.nextAfter }, signal) : null;
    const items = [...page.items, ...(more?.items ?? [])];
    return this.#replacement(items, page, more ?? page, wholeSeqsOf(items), signal);
  }

  // Loads the same range again.
  async reload(signal) {
    const [after, last] = [(this.olderCursor ?? 1) - 1, this.newerCursor ?? Infinity];
    const limit = Math.min(this.#items.length + PAGE_ENTRIES, MAX_PAGE_ENTRIES);
    const pages = [await this.#fetch({ after, limit }, signal)];
    while (pages.length < 4 && (pages.at(-1).nextAfter ?? Infinity) < last) pages.push(await this.#fetch({ after: pages.at(-1).nextAfter, limit }, signal));
    if (after > 0 && !pages[0].items.length) return this.loadAt({}, () => [], signal);
    return this.#replacement(pages.flatMap((page) => page.items), pages[0], pages.at(-1), this.wholeSeqs, signal);
  }

  async #replacement(items, firstPage, lastPage, wholeSeqs, signal) {
    const wanted = [...new Set(wholeSeqs)].filter((seq) => items.some((item) => item.seq === seq));
    const wholes = await Promise.all(wanted.map(async (seq) => [seq, await this.#fetchWhole(seq, signal)]));
    return () => {
      [this.#items, this.#wholes] = [items, new Map(wholes)];
      [this.olderCursor, this.newerCursor, this.#settledSeq] = [firstPage.nextBefore, lastPage.nextAfter, lastPage.settledSeq];
    };
  }

  async #fetchWhole(seq, signal) {
    return (await this.#fetch({ after: seq - 1, limit: 1, whole: seq }, signal)).items;
  }

  async loadWhole(seq, signal) {
    const items = await this.#fetchWhole(seq, signal);
    return () => this.#wholes.set(seq, items);
  }

  async loadOlder(signal) {
    const page = await this.#fetch({ before: this.olderCursor }, signal);
    return () => ([this.#items, this.olderCursor] = [[...page.items, ...this.#items], page.nextBefore]);
  }

  // The last items are loaded again too, because a call among them may have got its result.
  async loadNewer(signal) {
    const after = Math.max(Math.min(this.#settledSeq, this.newerCursor ?? Infinity), (this.olderCursor ?? 0) - 1);
    const page = await this.#fetch({ after }, signal);
    return () => {
      this.#items = [...this.#items.filter((item) => item.seq <= after), ...page.items];
      [this.newerCursor, this.#settledSeq] = [page.nextAfter, page.settledSeq];
    };
  }

  // Loads only the session's own facts, such as how many entries it has.
  async loadFacts(signal) {
    await this.#fetch({ limit: 1 }, signal);
    return () => {};
  }

  isSettled(seq) {
    return seq <= this.#settledSeq;
  }

  // Drops the items at the end that is further from a seq, if there are too many.
  trimAround(seq) {
    const items = this.#items;
    if (items.length <= MAX_ITEMS) return;
    if (items.filter((item) => item.seq < seq).length > items.length / 2) {
      this.olderCursor = items.at(-MAX_ITEMS).seq;
      this.#items = items.filter((item) => item.seq >= this.olderCursor);
    } else {
      this.newerCursor = items[MAX_ITEMS - 1].seq;
      this.#items = items.filter((item) => item.seq <= this.newerCursor);
    }
  }
}
