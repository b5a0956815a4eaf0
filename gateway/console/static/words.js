// Cuts text into words, and says how doubtful each is. Offsets count code points, as the gateway's do.

import { STAND_IN_PAIR } from "./halves.js";

// As in the gateway's spans, each character of a script without spaces is a word, and "O'Neil" or "1,024.5" is one.
const UNSPACED = String.raw`[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]`;
const LETTERS = String.raw`(?:(?!${UNSPACED})[\p{L}\p{N}\p{M}\u200c\u200d])+`;
const EMOJI = String.raw`\p{RI}{2}|\p{ExtPict}(?:[\p{M}\p{EMod}\u{e0020}-\u{e007f}]|\u200d\p{ExtPict}?)*`;
const PIECE = new RegExp(
  String.raw`${LETTERS}(?:(?:['’-]|(?<=\d)[.,:/](?=\d))${LETTERS})*|\n|[^\S\n]+|${EMOJI}|${STAND_IN_PAIR}|\S\p{M}*`,
  "gu",
);
const PUNCTUATION = /^[\p{P}$+<=>^`|~]$/u;
// These scripts have words of several letters and no spaces between them, so it takes the browser's dictionary.
const RUN_TOGETHER = /[\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;
const DICTIONARY = new Intl.Segmenter([], { granularity: "word" });

export const lengthOf = (text) => [...text].length;

/** The words, marks and spaces of `text`, which begins at `offset`. */
export function pieces(text, offset) {
  const apart = (run) => (RUN_TOGETHER.test(run) ? Array.from(DICTIONARY.segment(run), (each) => each.segment) : run);
  return (text.match(PIECE) ?? []).flatMap(apart).map((piece) => {
    const kind = !piece.trim() ? "space" : PUNCTUATION.test(piece) ? "mark" : "word";
    return { text: piece, kind, start: offset, end: (offset += lengthOf(piece)) };
  });
}

/** Those of `ranges`, which are in order, that overlap a word. */
export function overlapping(ranges, word) {
  let low = 0;
  for (let high = ranges.length; low < high;) {
    const middle = (low + high) >> 1;
    if (ranges[middle].end <= word.start) low = middle + 1;
    else high = middle;
  }
  let end = low;
  while (end < ranges.length && ranges[end].start < word.end) end++;
  return ranges.slice(low, end);
}

/** The highest `measure` among the ranges that overlap a word, or null if none has it. */
export function highest(ranges, word, measure) {
  const values = overlapping(ranges, word).flatMap((range) => range[measure] ?? []);
  return values.length ? values.reduce((one, other) => Math.max(one, other)) : null;
}

/** From 0 to 3. Levels 2 and 3 lie above the cut-off for the gateway's spans. */
export function levelOf(value, doubtful) {
  return [0.5, 1, 1.5].filter((factor) => value > factor * doubtful).length;
}
