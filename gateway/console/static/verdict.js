// An answer's risk, its scores and the policy's decision.

import { h, icon } from "./dom.js";
import { count, decimal, percent, SCORE_NAMES } from "./format.js";
import { prose } from "./notices.js";
import { levelOf } from "./words.js";

const ACTIONS = {
  allow: ["check", "Allowed"],
  flag: ["flag", "Flagged", "Would flag"],
  block: ["block", "Blocked", "Would block"],
  escalate: ["up", "Escalated", "Would escalate"],
};

const REASONS = {
  no_detector: "No detector serves this model. Label some answers in Review, then train one.",
  no_logprobs: "The upstream gave no logprobs. A `probe` detector can score answers without them.",
  degenerate_logprobs: "The upstream's logprobs are not the model's own. Try a temperature above 0.",
  too_few_logprobs: "The upstream listed fewer alternatives than the detector needs. Run `qualm check`.",
  longer_than_trained: "This is far longer than the answers that the detector learnt from. Ask for a shorter one.",
  misaligned_logprobs: "The upstream's tokens do not spell its text. Run `qualm check`.",
  scoring_error: "Scoring failed. The gateway's log has the details.",
  no_text: "The answer has no text to score.",
  probe_timeout: "The probe ran out of time. Raise `probe.timeout`, or give it a GPU.",
  client_disconnected: "The client left before the answer was complete.",
  upstream_error: "The upstream gave an error in place of an answer.",
};

const SCORE_HINTS = {
  entropy: "How undecided the model was, in bits a token",
  epr: "Entropy production rate: the entropy of the listed alternatives alone",
  perplexity: "How surprising the chosen tokens were; 1 is certain",
};

/** `decision` is what the rules said. In shadow mode `action` stays "allow". */
export function decisionBadge(action, decision = action) {
  const [symbol, done, shadowed] = ACTIONS[action === "allow" ? decision : action];
  const isShadowed = action === "allow" && decision !== "allow";
  return h("span.badge", { "data-kind": isShadowed ? "shadow" : action }, icon(symbol), isShadowed ? shadowed : done);
}

/** `note` is an annotation, finished or running, or null before there is one. `record` adds what shadow mode decided. */
export function verdict(note, session, record) {
  const isFinal = Boolean(note) && note.status !== "running";
  const isJudged = isFinal && (!record || record.outcome === "answered" || record.decision_rule != null);
  return [
    h("section.risk", h("span.caption", "Risk of hallucination"), risk(note, isFinal, session)),
    h("section", scores(note)),
    h(
      "section.policy",
      h("div", h("span.caption", "Policy"), isJudged ? decisionBadge(note.action, record?.decision) : "–"),
      isJudged && h("p", prose(policy(note, record?.decision_rule ?? note.rule, session, record))),
      note?.attempts && h("p", `Asked ${note.attempts.map((each) => each.model).join(", then ")}.`),
    ),
  ];
}

function risk(note, isFinal, session) {
  if (!isFinal) return [h(".figure.absent", "–"), meter(0, 0), h("p", "Known once the answer is complete.")];
  if (note.risk == null) {
    return [
      h(".figure.absent.worded", note.status === "scored" ? "No risk given" : "Not scored"),
      h("p", prose(REASONS[note.reason] ?? `The reason is \`${note.reason}\`.`)),
      note.status !== "scored" && h("p", "Missing evidence is no sign that the answer is right."),
    ];
  }
  return [
    h(".figure", percent(note.risk)),
    meter(note.risk, levelOf(note.risk, session.doubtful.risk)),
    h("p", "From ", h("code", note.detector)),
  ];
}

function meter(share, level) {
  return h(".meter", { "data-heat": level, style: { "--share": share } });
}

function scores(note) {
  const row = (name, value, title) => h("div", { title }, h("dt", name), h("dd", value));
  const own = (name) => (note?.scores[name] == null ? "–" : decimal(note.scores[name]));
  const others = Object.entries(note?.risks ?? {}).filter(([name]) => !note.detector.startsWith(`${name}@`));
  return h(
    "dl.scores",
    Object.entries(SCORE_HINTS).map(([name, hint]) => row(SCORE_NAMES[name], own(name), hint)),
    row("Tokens", note?.token_count ? count(note.token_count) : "–"),
    others.map(([name, value]) => row(`Risk by ${name}`, percent(value))),
  );
}

function policy(note, name, session, record) {
  if (!name)
    return session.rules.length || record ? "No rule fired." : "No rules are set. Try a threshold in Overview.";
  const isCurrent = !record || record.policy_version === session.policy_version;
  const rule = isCurrent && session.rules.find((each) => each.name === name);
  if (!rule) return `By rule \`${name}\`.`;
  const value =
    rule.score === "risk"
      ? rule.detector
        ? note.risks[rule.detector.split("@")[0]]
        : note.risk
      : note.scores[rule.score];
  if (value == null && !note.attempts) return `By rule \`${name}\`, since its score is missing.`;
  return `By rule \`${name}\`: ${rule.score} above ${rule.above}.`;
}
