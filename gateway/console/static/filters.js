// The filters above the list of records.

import { call } from "./api.js";
import { field, fill, h, select } from "./dom.js";
import { PERIODS, SCORE_NAMES } from "./format.js";

export const FILTERS = [
  "since",
  "model",
  "client",
  "detector",
  "decision",
  "status",
  "outcome",
  "kind",
  "label",
  "score",
  "above",
];

const DECISIONS = { "": "Any", allow: "Allow", flag: "Flag", block: "Block", escalate: "Escalate" };
const LABELS = { "": "Any", any: "Labelled", right: "Right", wrong: "Wrong" };
const RESULTS = {
  "": ["Any", {}],
  scored: ["Scored", { outcome: "answered", status: "scored" }],
  unscored: ["Unscored", { outcome: "answered", status: "unscored" }],
  upstream_error: ["Upstream error", { outcome: "upstream_error" }],
  disconnected: ["Client left", { outcome: "disconnected" }],
  refused: ["Refused", { outcome: "refused" }],
};

export const isFiltered = (params) => FILTERS.some((name) => name !== "score" && params[name]);

/** Changes `params` in place, and then calls `onChange`. */
export function filters(params, signal, onChange, onFind) {
  const summary = h("summary");
  // On a phone the filters are folded away, and a link may have set them.
  const summarise = () => fill(summary, "Filters", isFiltered(params) && h("span.badge", "On"));
  summarise();
  const set = (changes) => {
    Object.assign(params, changes);
    summarise();
    onChange();
  };
  const menu = (name, options, fallback = "") =>
    select(options, params[name] ?? fallback, (value) => set({ [name]: value }));
  const typed = (name, attributes) =>
    h("input", { ...attributes, value: params[name], onchange: (event) => set({ [name]: event.target.value.trim() }) });
  const results = Object.entries(RESULTS).map(([value, [label]]) => [value, label]);
  const setResult = (value) => set({ outcome: "", kind: "", status: "", ...RESULTS[value]?.[1] });
  const model = h("div");
  const showModels = (names) => {
    const options = [["", "All models"], ...names.map((name) => [name, name])];
    fill(model, field("Model", menu("model", options)));
  };
  showModels([]);
  call("admin/models", { signal }).then(
    (models) => showModels(models.map((each) => each.model)),
    () => {}, // the list says what is wrong
  );
  const find = (event) => event.target.value.trim() && onFind(event.target.value.trim());
  const fields = h(
    ".filters",
    model,
    field("Period", menu("since", PERIODS)),
    field("Decision", menu("decision", Object.entries(DECISIONS))),
    field("Result", select(results, params.status || params.outcome || "", setResult)),
    field("Label", menu("label", Object.entries(LABELS))),
    field("Score", menu("score", Object.entries(SCORE_NAMES), "risk")),
    field("Above", typed("above", { type: "number", step: "any", min: 0, placeholder: "Any" })),
    field("Client", typed("client", { placeholder: "Any", spellcheck: "false" })),
    Boolean(params.detector) && field("Detector", menu("detector", [["", "Any"]])),
    field("Record id", h("input", { placeholder: "unc_…", spellcheck: "false", onchange: find })),
  );
  const wide = matchMedia("(min-width: 860px)");
  const details = h("details.filter-drawer", { open: wide.matches }, summary, fields);
  wide.addEventListener("change", () => (details.open = wide.matches), { signal });
  return details;
}
