// One audit record: the prompt, the shaded answer, the verdict, and the facts of the call.

import { h, icon } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { howToStoreText } from "./notices.js";
import { ShadedText } from "./shaded-text.js";
import { decisionBadge, verdict } from "./verdict.js";

const OUTCOMES = { upstream_error: "Upstream error", disconnected: "Client left", refused: "Refused" };
const LONG_MESSAGE = 700;

export function outcomeBadge({ outcome, decision }, action) {
  return outcome === "answered" ? decisionBadge(action, decision) : h("span.badge", icon("alert"), OUTCOMES[outcome]);
}

export function labelBadge({ hallucinated }) {
  const kind = hallucinated ? "wrong" : "right";
  return h(
    "span.badge",
    { "data-kind": kind },
    icon(hallucinated ? "cross" : "check"),
    hallucinated ? "Wrong" : "Right",
  );
}

export function recordView(record, session) {
  const note = record.uncertainty;
  const heading = h(
    "header",
    h("h2", record.model || "No model named"),
    h("time", moment(record.time)),
    record.outcome !== "answered" && outcomeBadge(record),
  );
  const text = new ShadedText(session.doubtful);
  if (record.text) {
    const weighed = record.tokens.map(({ start, end }, index) => ({ start, end, ...record.weighed[index] }));
    const characters = [...record.text.response];
    for (const each of weighed) each.token = characters.slice(each.start, each.end).join("");
    text.append(record.text.response, [], weighed);
    text.finish({ ...note, tokens: record.tokens });
  }
  return h(
    ".record",
    heading,
    h(".conversation", conversation(record, text, session), facts(record)),
    h("aside.verdict", verdict(note, session, record)),
  );
}

/** Without scores or shading, which would sway the label. */
export function blindRecordView(record, session) {
  const text = { element: h(".shaded", { dir: "auto" }, record.text?.response) };
  return h(
    ".conversation",
    conversation(record, text, session),
    !record.text && h("dl.facts", identity(record).map(fact)),
  );
}

function conversation(record, answer, session) {
  if (!record.text) return h(".no-text", h("h3", "No text is stored"), whyNoText(record, session));
  const { messages, context, response } = record.text;
  return [
    messages ? messages.map((each) => message(each.role, each.text)) : message("prompt", "It was too long to keep."),
    context && message("context", context),
    h(
      ".message.reply",
      h("span.caption", "Answer"),
      response ? answer.element : h("p.aside", "There is no text: it failed, or held only tool calls."),
    ),
  ];
}

function message(role, text) {
  const body = h(".message-text", { dir: "auto" }, text || "(no text)");
  if (text.length <= LONG_MESSAGE) return h(".message", { "data-role": role }, h("span.caption", role), body);
  const summary = h("summary.caption", `${role}, ${count(text.length)} characters`);
  return h("details.message", { open: role === "user" }, summary, h(".long", { tabindex: 0 }, body));
}

function whyNoText(record, session) {
  if (record.history.some((event) => event.kind === "erase")) return h("p", "An admin erased it.");
  if (record.outcome === "refused") return h("p", "The call was refused before it reached a model.");
  if (session.store_text === "all") return h("p", "This record is older than the setting that stores it.");
  return howToStoreText();
}

function identity(record) {
  return [
    ["Record", h("code", record.id)],
    ["Response", record.response_id && h("code", record.response_id)],
    ["Client", record.client],
  ];
}

function facts(record) {
  const { label, length, released } = record;
  const settings = Object.entries(record.sampling).map(([name, value]) => `${name} ${value}`);
  const labelled = label && `By ${label.author}, ${moment(label.time)}${label.sampled_at_random ? ", at random" : ""}`;
  const rows = [
    ...identity(record),
    [
      "Call",
      [record.api, record.stream && "streamed", `status ${record.http_status}`, ...settings].filter(Boolean).join(", "),
    ],
    ["Time", `${duration(record.upstream_seconds)} upstream, ${duration(record.overhead_seconds)} in the gateway`],
    [
      "Delivered",
      (released < length || record.undelivered) &&
        `${count(record.undelivered ? 0 : released)} of ${count(length)} characters`,
    ],
    ["Labelled", labelled],
  ];
  return h("dl.facts", rows.map(fact));
}

function fact([name, value]) {
  return value ? h("div", h("dt", name), h("dd", value)) : null;
}
