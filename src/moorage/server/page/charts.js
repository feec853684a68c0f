// These functions describe the shapes of charts. interactive_chart.js lists the options that they all take.

import { interactiveChart } from "./interactive_chart.js";
import { h } from "./dom.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [50, 6, 8, 22];

export function barChart({ series, ...options }) {
  const totals = series[0].values.map((_, index) => series.reduce((sum, each) => sum + Math.max(each.values[index], 0), 0));
  return plot(totals, options, (x, y, step) =>
    totals.map((_, index) => {
      let base = 0;
      return series.map(({ values, className, part }) => {
        if (values[index] <= 0) return null;
        const bottom = y(base);
        base += values[index];
        const top = y(base);
        const width = Math.min(step * 0.78, 48);
        return h(`svg:rect.${className}`, { "data-part": part, x: x(index) - width / 2, y: Math.min(top, bottom - 1), width, height: Math.max(bottom - top, 1) });
      });
    }),
  );
}

// A null value leaves a gap in the line. A dashed vertical line is drawn at each position in `markers`.
export function lineChart({ values, markers = [], ...options }) {
  return plot(values, options, (x, y, step) => {
    const path = values.map((value, index) => (value === null ? "" : `${index > 0 && values[index - 1] !== null ? "L" : "M"}${x(index)} ${y(value)}`));
    const hasDot = (index) => values[index] !== null && (step > 9 || values[index - 1] === null || values[index + 1] === null);
    return [
      markers.map((index) => h("svg:line.compacted", { x1: x(index), x2: x(index), y1: TOP, y2: y(0) })),
      h("svg:path.chart-line", { d: path.join("") }),
      values.map((value, index) => hasDot(index) && h("svg:circle.dot", { cx: x(index), cy: y(value), r: 2.5 })),
    ];
  });
}

// `days` must start on a Monday.
export function calendarChart({ days, values, ...options }) {
  const sorted = values.filter((value) => value > 0).sort((a, b) => a - b);
  const level = (value) => (value > 0 ? Math.ceil(((sorted.lastIndexOf(value) + 1) / sorted.length) * 4) : 0);
  const month = (index) => new Date(days[index]).toLocaleString("en-US", { month: "short", timeZone: "UTC" });
  const weeks = Math.ceil(days.length / 7);
  return interactiveChart({ ...options, length: days.length, strides: [7, 1] }, (width) => {
    const size = Math.max((width - 30) / weeks, 12);
    const first = Math.max(weeks - Math.floor((width - 29) / size), 0) * 7; // A phone shows only the latest weeks.
    const box = (index) => ({ x: 30 + Math.floor((index - first) / 7) * size, y: 18 + (index % 7) * size, width: size - 2.5, height: size - 2.5, rx: 2 });
    const startsMonth = (index) => index % 7 === 0 && index + 14 < days.length && Number(days[index].slice(8)) <= 7;
    const shapes = days.map((_, index) => index >= first && [h(`svg:rect.level${level(values[index])}`, box(index)), startsMonth(index) && h("svg:text", { x: box(index).x, y: 11 }, month(index))]);
    const names = ["Mon", "Wed", "Fri"].map((name, index) => h("svg:text", { x: 0, y: 18 + (index * 2 + 0.68) * size }, name));
    const indexAt = (x, y) => first + Math.floor((x - 30) / size) * 7 + Math.min(Math.max(Math.floor((y - 18) / size), 0), 6);
    return { height: 18 + 7 * size, shapes: [names, shapes], box, indexAt, first };
  });
}

function plot(values, { height, format, maximum, ticks, ...options }, draw) {
  const top = maximum ?? roundUp(Math.max(...values, 1));
  return interactiveChart({ ...options, length: values.length }, (width) => {
    const step = (width - LEFT - RIGHT) / values.length;
    const baseline = height - (ticks ? BOTTOM : TOP);
    const x = (index) => LEFT + (index + 0.5) * step;
    const y = (value) => baseline - (value / top) * (baseline - TOP);
    const grid = (height > 90 ? [0, top / 2, top] : [0, top]).map((value) => [
      h("svg:line.grid", { x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
      h("svg:text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]);
    const tickInterval = Math.ceil(90 / step);
    const labels = ticks?.map((text, index) => index % tickInterval === 0 && x(index) < width - 25 && h("svg:text", { x: x(index), y: height - 5, "text-anchor": "middle" }, text));
    const box = (index) => ({ x: x(index) - Math.max(step, 2) / 2, y: TOP, width: Math.max(step, 2), height: baseline - TOP });
    return { height, shapes: [grid, labels, draw(x, y, step)], box, indexAt: (left) => Math.floor((left - LEFT) / step), first: 0 };
  });
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((multiple) => multiple * unit >= value);
}
