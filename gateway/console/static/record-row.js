// One line of the list of records.

import { h } from "./dom.js";
import { decimal, moment, percent, recent } from "./format.js";
import { labelBadge, outcomeBadge } from "./record.js";
import { levelOf } from "./words.js";

/** `score` names the one to show. */
export function recordRow(record, score, doubtful) {
  const isNotable = record.outcome !== "answered" || record.decision !== "allow" || record.action !== "allow";
  const hasText = record.answer != null;
  return [
    scoreCell(record, score, doubtful),
    h(
      "span.row-text",
      h("span.row-title", { dir: "auto" }, record.question || record.model || "No model named"),
      hasText && h("span.row-answer", { dir: "auto" }, record.answer || "No answer"),
      h(
        "span.row-meta",
        h("time", { title: moment(record.time) }, recent(record.time)),
        h("span.row-source", record.question ? record.model : record.client),
        isNotable && outcomeBadge(record, record.action),
        record.label && labelBadge(record.label),
      ),
    ),
  ];
}

function scoreCell(record, wanted, doubtful) {
  const name = wanted === "risk" && record.risk == null ? "entropy" : wanted;
  const value = name === "risk" ? record.risk : record.scores[name];
  if (value == null) return h("span.row-score", h("b", "–"), h("small", "no score"));
  const heat = name === "risk" && levelOf(value, doubtful.risk);
  return h(
    "span.row-score",
    { "data-heat": heat },
    h("b", (name === "risk" ? percent : decimal)(value)),
    h("small", name),
  );
}
