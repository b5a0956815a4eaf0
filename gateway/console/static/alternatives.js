// What the popover says about one word: its scores, and the tokens that the model weighed.

import { h, icon } from "./dom.js";
import { decimal, percent } from "./format.js";

const MOST_TOKENS = 2;

export function alternatives(word, verdict, { risk, entropy }, weighed) {
  const scores = [risk != null && `risk ${percent(risk)}`, entropy != null && `entropy ${decimal(entropy)} bits`];
  const leastLikely = weighed.toSorted((one, other) => one.logprob - other.logprob).slice(0, MOST_TOKENS);
  const shown = weighed.filter((token) => leastLikely.includes(token));
  const unspelled = shown.some((token) => token.top_logprobs?.some((each) => each.token == null));
  return [
    h(".popover-head", h("strong", word.text), verdict && h("span", verdict)),
    h("p", scores.filter(Boolean).join(" · ") || "No score of its own"),
    shown.map((token) =>
      ranking(token, weighed.length > 1 && `Token ${weighed.indexOf(token) + 1} of ${weighed.length}`),
    ),
    unspelled && h("p.aside", "The log keeps the odds of the other tokens, not their spelling."),
  ];
}

function ranking(token, heading) {
  const listed = (token.top_logprobs ?? []).toSorted((one, other) => other.logprob - one.logprob).slice(0, 5);
  const same = (each) => each.logprob === token.logprob && (each.token ?? token.token) === token.token;
  const chosen = listed.find(same) ?? listed.find((each) => each.token === token.token);
  const rows = listed.map((each, rank) => row(each === chosen ? token.token : each.token, each, each === chosen, rank));
  return h(
    ".ranking",
    h("span.caption", heading || "The model weighed"),
    h("ol", rows, !chosen && row(token.token, token, true)),
  );
}

function row(text, { logprob }, isChosen, rank) {
  const chance = logprob == null ? 0 : Math.min(Math.exp(logprob), 1);
  return h(
    isChosen ? "li.chosen" : "li",
    { style: { "--share": chance } },
    text == null ? h("span.unspelled", `rank ${rank + 1}`) : h("bdi", visible(text)),
    isChosen && [icon("check"), h("span.unseen", "chosen")],
    h("span.chance", logprob == null ? "–" : percent(Math.max(chance, Number.MIN_VALUE), chance < 0.1 ? 1 : 0)),
  );
}

function visible(token) {
  return (
    token
      .replaceAll("\n", "↵")
      .replaceAll("\t", "⇥")
      .replace(/^ +/, (spaces) => "·".repeat(spaces.length)) || "∅"
  );
}
