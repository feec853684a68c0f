// A chart whose values can be picked with a pointer or the arrow keys. The picked one is described under the chart.
// It is an element of its own, so the pick and the focus stay while its figures change.

import { h, render } from "./dom.js";

// The options are:
//   label, length     its name, and how many values it has
//   summary           what it says while nothing is picked
//   describe(index)   what it says of one value
//   linkOf(index, part), linkText   where a value leads. `part` is that of the shape under the pointer, if any
//   strides           how far the horizontal and the vertical arrow keys move
// `layOut(width)` returns its height, its shapes, `box(index)`, `indexAt(x, y)`, and the `first` index that is shown.
export const interactiveChart = (options, layOut) => h("moorage-chart.chart", { ".options": { strides: [1, 0], ...options, layOut } });

customElements.define("moorage-chart", class extends HTMLElement {
  #options;
  #layout = null;
  #picked = null;
  #pressed = null; // What was under the pointer when it went down. Focusing may move the chart before the click.
  #readoutHeight = 0;
  #resizeObserver = new ResizeObserver(() => requestAnimationFrame(() => this.clientWidth !== this.#layout?.width && this.#layOut()));

  set options(options) {
    this.#options = options;
    this.#layOut();
  }

  connectedCallback() {
    this.#resizeObserver.observe(this);
    this.#layOut();
  }

  disconnectedCallback() {
    this.#resizeObserver.disconnect();
  }

  #layOut() {
    const width = this.clientWidth;
    if (!width) return;
    if (width !== this.#layout?.width) this.#readoutHeight = 0;
    this.#layout = { width, ...this.#options.layOut(width) };
    this.#pick(this.#picked);
  }

  #pick(index) {
    this.#picked = index === null ? null : Math.min(Math.max(index, this.#layout.first), this.#options.length - 1);
    // The text never gives back its room, or the page would move under the pointer.
    this.#readoutHeight = Math.max(this.#readoutHeight, this.querySelector(".readout")?.offsetHeight ?? 0);
    this.#draw();
  }

  #indexAt({ clientX, clientY, currentTarget }) {
    const { left, top } = currentTarget.getBoundingClientRect();
    return this.#layout.indexAt(clientX - left, clientY - top);
  }

  #follow(part) {
    if (this.#options.linkOf && this.#picked !== null) location.hash = this.#options.linkOf(this.#picked, part);
  }

  #onClick() {
    const { index, part, isMouse } = this.#pressed ?? { index: this.#picked };
    const before = this.#picked;
    this.#pick(index);
    // A finger cannot hover, so its first tap only shows the value.
    if (isMouse || this.#picked === before) this.#follow(isMouse ? part : undefined);
  }

  #onKey(event) {
    const { strides: [across, down], length } = this.#options;
    const offset = { ArrowLeft: -across, ArrowRight: across, ArrowUp: -down, ArrowDown: down, Home: -length, End: length }[event.key];
    if (event.key === "Enter") this.#follow();
    if (!offset || event.altKey) return;
    event.preventDefault();
    this.#pick((this.#picked ?? length - 1) + offset);
  }

  #draw() {
    const { label, length, summary, describe, linkOf, linkText } = this.#options;
    const { height, shapes, box } = this.#layout;
    const picked = this.#picked;
    const listeners = {
      onpointerdown: (event) => (this.#pressed = { index: this.#indexAt(event), part: event.target.dataset.part, isMouse: event.pointerType === "mouse" }),
      onpointermove: (event) => event.pointerType === "mouse" && this.#indexAt(event) !== picked && this.#pick(this.#indexAt(event)),
      onclick: () => this.#onClick(),
      onkeydown: (event) => this.#onKey(event),
      onfocus: (event) => event.target.matches(":focus-visible") && this.#pick(picked ?? length - 1),
    };
    const leaving = {
      onpointerleave: (event) => event.pointerType === "mouse" && this.#pick(null),
      onfocusout: (event) => event.relatedTarget && !this.contains(event.relatedTarget) && this.#pick(null),
    };
    render(this, h("div", leaving,
      h("svg:svg", { role: "img", "aria-label": `${label}. The arrow keys read its values.`, tabindex: 0, height, class: linkOf && "linked", ...listeners },
        shapes,
        picked !== null && h("svg:rect.cursor", box(picked)),
      ),
      h("div.readout", { role: "status", style: { "min-height": `${this.#readoutHeight}px` } },
        picked === null ? summary : [describe(picked), linkOf && [" ", h("a", { href: linkOf(picked) }, `${linkText} ›`)]],
      ),
    ));
  }
});
