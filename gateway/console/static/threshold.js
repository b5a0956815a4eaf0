// The distribution of a score, with a slider that shows what a threshold would have done.

import { link } from "./address.js";
import { bar, frame, roundTop, sampleOf } from "./charts.js";
import { fill, h, svg } from "./dom.js";
import { compact, count, counted, percent, SCORE_NAMES, shareOf } from "./format.js";
import { prose, snippet } from "./notices.js";

const MOST_BARS = 50;

/** `found` is the reply of admin/scores: for each of the slider's stops, how many answers and labels pass. */
export function threshold(found, session, params, onMove) {
  const { stops, passed, scored, score } = found;
  const last = stops.length - 1;
  const { top, barsAt } = histogram(found);
  const tick = (at) => [at / last, `${stops[at]}${at === last && passed[last] < scored ? "+" : ""}`];
  const bars = svg("g");
  const { plot, element } = frame({
    top,
    format: compact,
    ticks: [0, 1, 2, 3, 4].map((n) => tick((n * last) / 4)),
    marks: bars,
  });
  const marker = h(".marker", h("span"));
  const slider = h("input.slider", {
    type: "range",
    min: 0,
    max: last,
    "aria-label": `${SCORE_NAMES[score]} threshold`,
  });
  const outcome = h(".outcome");
  slider.value = startingStop(found, params.above);
  slider.addEventListener("input", show);
  slider.addEventListener("change", () => onMove(stops[slider.value]));
  plot.append(marker, slider);

  function show() {
    const at = slider.valueAsNumber;
    marker.style.setProperty("--at", at / last);
    slider.setAttribute("aria-valuetext", stops[at]);
    fill(marker.firstChild, stops[at]);
    fill(bars, barsAt(at));
    fill(outcome, blocked(found, at, session, params), errors(found, at, params), rule(found, at, params.model));
  }

  show();
  const key = [h("span", sampleOf("delivered"), "Would pass"), h("span", sampleOf("blocked"), "Would be blocked")];
  return h(".threshold", h(".series", key, h("span", "Drag the line to move the threshold.")), element, outcome);
}

/** A bar may span several stops, so the one under the threshold is split by count. */
function histogram({ stops, passed, scored }) {
  const width = [1, 2, 4].find((each) => (stops.length - 1) / each <= MOST_BARS);
  const length = (stops.length - 1) / width;
  const upTo = (index) => (index === 0 ? 0 : index === length ? scored : passed[index * width]);
  const counts = Array.from({ length }, (_, index) => upTo(index + 1) - upTo(index));
  const top = roundTop(Math.max(2, ...counts));
  const barsAt = (at) =>
    counts.map((all, index) => {
      if (!all) return null;
      const height = Math.max((100 * all) / top, 0.8);
      const passing = height * Math.min(Math.max((passed[at] - upTo(index)) / all, 0), 1);
      return [bar("delivered", index, length, 0, passing), bar("blocked", index, length, passing, height - passing)];
    });
  return { top, barsAt };
}

/** Where the user left it, or else where it blocks about a tenth. */
function startingStop({ stops, passed, scored }, above) {
  const at = above
    ? stops.findIndex((stop) => stop >= Number(above))
    : passed.findIndex((each) => each >= 0.9 * scored);
  return at < 0 ? stops.length - 1 : at;
}

function blocked({ answers, scored, passed, stops, score, detector }, at, session, { model, since }) {
  const [above, missing] = [scored - passed[at], answers - scored];
  const blocksMissing = session.on_unscored === "block";
  const href = link("review", { model, since, detector, score, above: stops[at], outcome: "answered", kind: "text" });
  const fate = blocksMissing ? "which `on_unscored: block` withholds" : "which `on_unscored: allow` lets through";
  return h(
    "section",
    h("span.caption", "Would have blocked"),
    h(".figure", shareOf(above + (blocksMissing ? missing : 0), answers)),
    h(
      "p",
      prose(`Of ${counted(answers, "answer")}${detector ? ` that \`${detector}\` saw` : ""}, `),
      h("a", { href }, `${count(above)} scored above ${stops[at]}`),
      missing ? prose(`, and ${count(missing)} had no ${score}, ${fate}.`) : ".",
    ),
  );
}

function errors(found, at, { model }) {
  const isRandom = found.random_labels.total > 0;
  const labels = isRandom ? found.random_labels : found.labels;
  const [passed, wrong] = [labels.passed[at], labels.passed_wrong[at]];
  const draw = h("a", { href: link("review", { mode: "sample", model }) }, "Label a random sample");
  const section = (...rest) => h("section", h("span.caption", "Wrong among the rest"), rest);
  if (!passed) {
    const why = labels.total ? "No labelled answer scores this low. " : "No answer here has a label. ";
    return section(h(".figure.absent", "–"), h("p", why, draw, " to find out."));
  }
  const [low, high] = wilson(wrong, passed);
  const tally = `${count(wrong)} of ${counted(passed, isRandom ? "random label" : "label")}`;
  const before = `With no threshold, ${shareOf(labels.total_wrong, labels.total)}.`;
  return section(
    h(".figure", shareOf(wrong, passed)),
    isRandom
      ? h("p", `${tally}; 95% interval ${percent(low)} to ${percent(high)}. ${before}`)
      : h("p", `${tally}. ${before} These were not drawn at random, so the true rate may be far off. `, draw, "."),
  );
}

function wilson(wrong, total) {
  const z = 1.96;
  const centre = (wrong + (z * z) / 2) / (total + z * z);
  const reach = (z * Math.sqrt((wrong * (total - wrong)) / total + (z * z) / 4)) / (total + z * z);
  return [wrong ? centre - reach : 0, wrong < total ? centre + reach : 1];
}

function rule({ score, stops, detector }, at, model) {
  const lines = [
    `- model: ${quoted(model.replace(/[*?[]/g, "[$&]"))}`, // a rule's model is a pattern
    `  score: ${score}`,
    detector && `  detector: ${quoted(detector)}`,
    `  above: ${stops[at]}`,
    "  action: block",
  ];
  return h(
    "section",
    h("span.caption", "As a rule"),
    snippet(lines.filter(Boolean).join("\n")),
    h("p", prose("Add it to `policy.rules`. For a certified one, run `qualm threshold`.")),
  );
}

/** Clients choose model names, and the config would read ${NAME} in one as an environment variable. */
function quoted(name) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(name.replaceAll("$", "[$]")).replace(/[\u007f-\u009f\u2028-\u202e]/g, escape);
}
