// Small charts. Shapes stretch to the width that they get, and labels are plain text, so both stay crisp at any size.

import { fill, h, svg } from "./dom.js";
import { clock, day, sum } from "./format.js";

const DAY = 86400;

/** Axes around `marks`, which are drawn in a box of 100 by 100. `ticks` are [share of the width, label] pairs. */
export function frame({ top, format, ticks, marks }) {
  const levels = [1, 0.5, 0].map((share) =>
    h("span", { style: { top: `${100 * (1 - share)}%` } }, format(share * top)),
  );
  const grid = [0, 50, 100].map((y) => svg("line.grid", { x1: 0, x2: 100, y1: y, y2: y }));
  const plot = h(
    ".plot",
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, grid, marks),
  );
  const labels = ticks.map(([share, label]) => h("span", { style: { left: `${100 * share}%` } }, label));
  return { plot, element: h(".chart", h(".y-axis", levels), plot, h(".x-axis", labels)) };
}

export function bar(kind, index, total, from, height) {
  const width = 100 / total;
  return svg(`rect.${kind}`, { x: (index + 0.12) * width, width: 0.76 * width, y: 100 - from - height, height });
}

/** A round number that is not below `value`, and whose half is round too. */
export function roundTop(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((each) => each * unit >= value);
}

/** Stacked counts over time. Each series is `{kind, name, values}`. */
export function barsOverTime(title, time, series, format, tickFormat) {
  const totals = series[0].values.map((_, index) => sum(series.map((each) => each.values[index])));
  const top = roundTop(Math.max(2, ...totals));
  const marks = totals.map((_, index) => {
    let from = 0;
    return series.map(({ kind, values }) => {
      const height = (100 * values[index]) / top;
      from += height;
      return height > 0 && bar(kind, index, totals.length, from - height, height);
    });
  });
  return overTime(title, time, series, format, { top, format: tickFormat, marks });
}

/** Shares over time. A line breaks where there was no traffic to take a share of. */
export function linesOverTime(title, time, series, format, tickFormat) {
  const top = roundTop(Math.max(0.02, ...series.flatMap((each) => each.values)));
  const marks = series.map(({ kind, values }) => {
    const points = values.map(
      (value, index) => `${(100 * (index + 0.5)) / values.length} ${100 - (100 * value) / top}`,
    );
    const isKnown = (index) => values[index] != null;
    const line = points.map((point, index) => (isKnown(index) ? (isKnown(index - 1) ? "L" : "M") + point : ""));
    const alone = points.filter((_, index) => isKnown(index) && !isKnown(index - 1) && !isKnown(index + 1));
    const dots = alone.map((point) => `M${point}h.01`);
    return [svg(`path.line.${kind}`, { d: line.join("") }), svg(`path.dots.${kind}`, { d: dots.join("") })];
  });
  return overTime(title, time, series, format, { top, format: tickFormat, marks });
}

function overTime(title, { start, step }, series, format, drawing) {
  const length = series[0].values.length;
  const { plot, element } = frame({ ...drawing, ticks: timeTicks(start, step, length) });
  const cursor = h(".cursor", { hidden: true, style: { width: `${100 / length}%` } });
  const [when, key] = [h("span.when"), h(".series", { "aria-live": "polite" })];
  let at = null;

  function point(index) {
    at = index == null ? null : Math.min(Math.max(index, 0), length - 1);
    cursor.hidden = at == null;
    cursor.style.left = `${(100 * at) / length}%`;
    fill(when, at != null && bucketName(start + at * step, step));
    const entry = ({ kind, name, values, overall }) => {
      const value = at == null ? overall : values[at];
      return h("span", sampleOf(kind), name, h("b", value == null ? "–" : format(value)));
    };
    fill(key, series.map(entry));
  }

  plot.prepend(cursor);
  Object.assign(plot, { tabIndex: 0, role: "group", ariaLabel: `${title}; the arrow keys move through time` });
  plot.addEventListener("pointermove", ({ clientX }) => {
    const box = plot.getBoundingClientRect();
    point(Math.floor((length * (clientX - box.left)) / box.width));
  });
  plot.addEventListener("keydown", ({ key }) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (by) point(at == null ? length - 1 : at + by);
  });
  for (const type of ["pointerleave", "blur"]) plot.addEventListener(type, () => point(null));
  point(null);
  return h("section.card.padded", h(".chart-head", h("h2", title), when), key, element);
}

export function sampleOf(kind) {
  const isLine = kind.startsWith("share-");
  const shape = isLine
    ? svg(`path.line.${kind}`, { d: "M1 5h16" })
    : svg(`rect.${kind}`, { width: 10, height: 10, rx: 2 });
  return svg("svg", { width: isLine ? 18 : 10, height: 10, "aria-hidden": "true" }, shape);
}

function timeTicks(start, step, length) {
  const offset = 60 * new Date().getTimezoneOffset();
  const spacings = [300, 900, 3600, 3 * 3600, 6 * 3600, DAY, 2 * DAY, 7 * DAY, 14 * DAY, 28 * DAY, 91 * DAY, 364 * DAY];
  const every = spacings.find((each) => (step * length) / each <= 5) ?? 10 * step;
  const ticks = [];
  for (let time = Math.ceil((start - offset) / every) * every + offset; time < start + step * length; time += every) {
    // From noon, so that a change to summer time cannot name the day before.
    ticks.push([(time - start) / (step * length), (time - offset) % DAY ? clock(time) : day(time + DAY / 2)]);
  }
  return ticks;
}

function bucketName(time, step) {
  if (step < DAY) return `${day(time)}, ${clock(time)} to ${clock(time + step)}`;
  return step === DAY ? day(time + DAY / 2) : `${day(time + DAY / 2)} to ${day(time + step - DAY / 2)}`;
}
