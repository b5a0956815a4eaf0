// How many labels each model has, and the commands that put them to use.

import { call } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { loader, prose, snippet } from "./notices.js";

/** `show(model)` narrows it to one model; `refresh()` follows a new label. */
export function labelProgress(signal) {
  const element = h("section.progress", { "aria-label": "Labels" });
  const load = loader(element, signal);
  let model;
  let timer;

  function show(name) {
    model = name;
    refresh();
  }

  // Counting reads every label, so a quick run of them is counted once.
  function refresh() {
    clearTimeout(timer);
    timer = setTimeout(() => load((signal) => call("admin/labels", { signal }), draw), element.firstChild ? 300 : 0);
  }

  function draw({ models, needed }) {
    const shown = models.filter((each) => !model || each.model === model);
    const cards = shown.toSorted((one, other) => other.labelled - one.labelled).map((each) => card(each, needed));
    const none = `${model ? "This model has" : "There are"} no labels yet. Mark answers right or wrong to train a detector.`;
    return [h("h2", "Labels"), cards.length ? cards : h("p.card.padded", none)];
  }

  return { element, show, refresh };
}

function card({ model, labelled, hallucinated, sampled_at_random, skipped, commands }, needed) {
  const stat = (name, value) => h("div", h("dt", name), h("dd", count(value)));
  const isEnough = labelled >= needed.in_all && Math.min(hallucinated, labelled - hallucinated) >= needed.of_each;
  const counts = h(
    "dl.stats",
    stat("Labelled", labelled),
    stat("Wrong", hallucinated),
    stat("Drawn at random", sampled_at_random),
    skipped > 0 && stat("Skipped", skipped),
  );
  const advice = `Training needs at least ${needed.in_all} labels, with ${needed.of_each} right and ${needed.of_each} wrong among them.`;
  const steps = commands
    ? [
        h("span.caption", "Train a detector on them"),
        snippet(commands.train),
        sampled_at_random > 0 && [h("span.caption", "Then certify a threshold"), snippet(commands.certify)],
      ]
    : h("p", prose("This model's name is not safe to paste into a terminal. See `qualm audit export --help`."));
  return h(
    ".card.padded.model-labels",
    h("div", h("h3", model), counts, !isEnough && h("p", advice)),
    h(".steps", steps),
  );
}
