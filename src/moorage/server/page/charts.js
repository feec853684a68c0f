// SVG charts. Each has a line of text that shows the value under the pointer, or the one picked with the arrow keys.

import { fill, h } from "./dom.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [50, 6, 8, 22];

export function bars({ series, ...options }) {
  const totals = series[0].values.map((_, at) => series.reduce((sum, each) => sum + Math.max(each.values[at], 0), 0));
  return plot(totals, options, (x, y, step) =>
    totals.map((_, at) => {
      let base = 0;
      return series.map(({ values, look }) => {
        if (values[at] <= 0) return null;
        const [bottom, top] = [y(base), y((base += values[at]))];
        const width = Math.min(step * 0.78, 48);
        return h(`svg:rect.${look}`, { x: x(at) - width / 2, y: Math.min(top, bottom - 1), width, height: Math.max(bottom - top, 1) });
      });
    }),
  );
}

// A null value leaves a gap in the line. Each mark is a position along the chart that gets a dashed line.
export function line({ values, marks = [], ...options }) {
  return plot(values, options, (x, y, step) => {
    const path = values.map((value, at) => (value === null ? "" : `${at && values[at - 1] !== null ? "L" : "M"}${x(at)} ${y(value)}`));
    const hasDot = (at) => values[at] !== null && (step > 9 || values[at - 1] === null || values[at + 1] === null);
    return [
      marks.map((at) => h("svg:line.compacted", { x1: x(at), x2: x(at), y1: TOP, y2: y(0) })),
      h("svg:path.trace", { d: path.join("") }),
      values.map((value, at) => hasDot(at) && h("svg:circle.dot", { cx: x(at), cy: y(value), r: 2.5 })),
    ];
  });
}

// `days` must start on a Monday.
export function calendar({ days, values, ...options }) {
  const sorted = values.filter((value) => value > 0).sort((one, other) => one - other);
  const level = (value) => (value > 0 ? Math.ceil(((sorted.lastIndexOf(value) + 1) / sorted.length) * 4) : 0);
  const month = (at) => new Date(days[at]).toLocaleString("en-US", { month: "short", timeZone: "UTC" });
  const weeks = Math.ceil(days.length / 7);
  return explorable({ ...options, length: days.length, strides: [7, 1] }, (width) => {
    const size = Math.max((width - 30) / weeks, 12);
    const first = Math.max(weeks - Math.floor((width - 29) / size), 0) * 7; // a phone shows the latest weeks
    const box = (at) => ({ x: 30 + Math.floor((at - first) / 7) * size, y: 18 + (at % 7) * size, width: size - 2.5, height: size - 2.5, rx: 2 });
    const startsMonth = (at) => at % 7 === 0 && at + 14 < days.length && Number(days[at].slice(8)) <= 7;
    const shapes = days.map((_, at) => at >= first && [h(`svg:rect.level${level(values[at])}`, box(at)), startsMonth(at) && h("svg:text", { x: box(at).x, y: 11 }, month(at))]);
    const names = ["Mon", "Wed", "Fri"].map((name, at) => h("svg:text", { x: 0, y: 18 + (at * 2 + 0.68) * size }, name));
    const placeAt = (x, y) => first + Math.floor((x - 30) / size) * 7 + Math.min(Math.max(Math.floor((y - 18) / size), 0), 6);
    return { height: 18 + 7 * size, shapes: [names, shapes.flat()], box, placeAt, first };
  });
}

function plot(values, { height, format, most, ticks, ...options }, draw) {
  const top = most ?? roundedUp(Math.max(...values, 1));
  return explorable({ ...options, length: values.length }, (width) => {
    const step = (width - LEFT - RIGHT) / values.length;
    const floor = height - (ticks ? BOTTOM : TOP);
    const x = (at) => LEFT + (at + 0.5) * step;
    const y = (value) => floor - (value / top) * (floor - TOP);
    const grid = (height > 90 ? [0, top / 2, top] : [0, top]).map((value) => [
      h("svg:line.grid", { x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
      h("svg:text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]);
    const every = Math.ceil(90 / step);
    const labels = ticks?.map((text, at) => at % every === 0 && x(at) < width - 25 && h("svg:text", { x: x(at), y: height - 5, "text-anchor": "middle" }, text));
    const box = (at) => ({ x: x(at) - Math.max(step, 2) / 2, y: TOP, width: Math.max(step, 2), height: floor - TOP });
    return { height, shapes: [grid.flat(), labels, draw(x, y, step).flat()], box, placeAt: (left) => Math.floor((left - LEFT) / step), first: 0 };
  });
}

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((times) => times * unit >= value);
}

function explorable({ label, length, summary, describe, choose, strides = [1, 0] }, layOut) {
  const readout = h("div.readout", { role: "status" }, summary);
  const cursor = h("svg:rect.cursor");
  const svg = h("svg:svg", { role: "img", "aria-label": `${label}. The arrow keys read its values.`, tabindex: 0 });
  let layout;
  let place = null;

  function point(at) {
    if (!layout) return;
    place = at === null ? null : Math.min(Math.max(at, layout.first), length - 1);
    for (const [name, value] of Object.entries(place === null ? { width: 0 } : layout.box(place))) cursor.setAttribute(name, value);
    fill(readout, place === null ? summary : describe(place));
  }

  const pointAt = (event) => point(layout.placeAt(event.clientX - svg.getBoundingClientRect().left, event.clientY - svg.getBoundingClientRect().top));
  svg.addEventListener("pointermove", pointAt);
  svg.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && point(null));
  svg.addEventListener("click", (event) => (pointAt(event), choose?.(place)));
  svg.addEventListener("focus", () => point(place ?? length - 1));
  svg.addEventListener("blur", () => point(null));
  svg.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -strides[0], ArrowRight: strides[0], ArrowUp: -strides[1], ArrowDown: strides[1], Home: -length, End: length }[event.key];
    if (by && !event.altKey) point((place ?? length - 1) + by), event.preventDefault();
    else if (event.key === "Enter" && place !== null) choose?.(place);
  });
  const chart = h("div.chart", {}, svg, readout);
  let drawnAt = 0;
  new ResizeObserver(() => requestAnimationFrame(() => {
    if (!chart.clientWidth || chart.clientWidth === drawnAt) return;
    layout = layOut((drawnAt = chart.clientWidth));
    svg.setAttribute("height", layout.height);
    fill(svg, layout.shapes, cursor);
  })).observe(chart);
  return chart;
}
