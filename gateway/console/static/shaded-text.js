// An answer with each word shaded, and the legend beneath it.

import { alternatives } from "./alternatives.js";
import { fill, h, segmented } from "./dom.js";
import { percent } from "./format.js";
import { mend } from "./halves.js";
import { highest, levelOf, overlapping, pieces } from "./words.js";

const LEVEL_NAMES = ["", "slightly doubtful", "doubtful", "very doubtful"];

export class ShadedText {
  #pieces = [];
  #byElement = new WeakMap();
  #tokens = [];
  #spans = [];
  #weighed = [];
  #measures = [];
  #measure = null;
  #doubtful;
  #text = h(".shaded", { role: "group", "aria-label": "Answer; the arrow keys move between its words" });
  #legend = h(".legend");
  #popover = h(".popover", { role: "tooltip", id: "word-details", hidden: true });
  #line = null;
  #tabStop = null;
  #described = null;
  element = h(".shaded-text", this.#text, this.#legend, this.#popover);

  /** `doubtful` holds the gateway's cut-off for each measure. */
  constructor(doubtful) {
    this.#doubtful = doubtful;
    const on = (type, listener) => this.#text.addEventListener(type, listener);
    on("pointerover", (event) => this.#byElement.has(event.target) && this.#describe(event.target));
    on("pointerleave", () => this.#describe(document.activeElement));
    on("focusin", (event) => this.#focused(event.target));
    on("focusout", () => this.#describe(null));
    on("keydown", (event) => this.#onKey(event));
  }

  /** Adds a stream's next piece: its text, its `tokens` with their scores, and what the model `weighed` there. */
  append(text, tokens = [], weighed = []) {
    for (const token of tokens) this.#tokens.push(token);
    for (const each of weighed) this.#weighed.push(each);
    if (!this.#measure && tokens.some((token) => token.entropy != null)) this.#offer(["entropy"]);
    // The last word may go on, even past a mark: "1" and "," become "1,024".
    let kept = this.#pieces.length;
    while (kept > Math.max(this.#pieces.length - 2, 0) && this.#pieces[kept - 1].kind !== "space") kept--;
    const open = this.#pieces.splice(kept);
    for (const piece of open) piece.node.remove();
    for (const piece of pieces(open.map((each) => each.text).join("") + mend(text), this.#pieces.at(-1)?.end ?? 0)) {
      piece.node = piece.kind === "space" ? new Text(piece.text) : h("span.word", { tabindex: -1 }, piece.text);
      this.#byElement.set(piece.node, piece);
      this.#pieces.push(piece);
      // A block for each line, so that a new token lays out its own line and not the whole answer.
      this.#line ??= this.#text.appendChild(h("div", { dir: "auto" }));
      this.#line.append(piece.node);
      if (piece.text === "\n") this.#line = null;
      this.#shade(piece);
    }
    if (!this.#tabStop?.isConnected) this.#setTabStop(this.#text.querySelector(".word"));
  }

  /** Shades by the final annotation. */
  finish({ tokens = this.#tokens, spans, risk }) {
    this.#tokens = tokens;
    this.#spans = spans;
    const hasRisks = risk != null || [...tokens, ...spans].some((each) => each.risk != null);
    const hasEntropy = tokens.some((each) => each.entropy != null) || spans.some((each) => each.risk == null);
    this.#offer([...(hasRisks ? ["risk"] : []), ...(hasEntropy ? ["entropy"] : [])]);
  }

  #offer(measures) {
    this.#measures = measures;
    const names = measures.map((each) => [each, each === "risk" ? "Risk" : "Entropy"]);
    const choice = measures.length > 1 && segmented("Shade by", names, measures[0], (each) => this.#shadeBy(each));
    fill(this.#legend, measures.length > 0 && [h(".key"), choice]);
    this.#shadeBy(measures[0]);
  }

  #shadeBy(measure) {
    this.#measure = measure;
    for (const piece of this.#pieces) this.#shade(piece);
    this.#describe(this.#described);
    if (!measure) return;
    const sample = (level) => {
      const cut = (level * this.#doubtful[measure]) / 2;
      return h("span.swatch", { "data-level": level }, `over ${measure === "risk" ? percent(cut) : cut}`);
    };
    fill(
      this.#legend.firstChild,
      h("span", measure === "risk" ? "Word risk" : "Entropy in bits"),
      [1, 2, 3].map(sample),
    );
  }

  /** A probe gives spans and no token risks. */
  #value(word, measure) {
    return highest(this.#tokens, word, measure) ?? highest(this.#spans, word, measure);
  }

  #shade(piece) {
    if (piece.kind !== "word") return;
    piece.level = this.#measure ? this.#level(piece, this.#measure) : 0;
    if (piece.level) piece.node.dataset.level = piece.level;
    else delete piece.node.dataset.level;
  }

  /** Where no token speaks for a word, a span always shows. One without a risk lies above the entropy cut-off. */
  #level(word, measure) {
    const level = levelOf(this.#value(word, measure), this.#doubtful[measure]);
    if (highest(this.#tokens, word, measure) != null) return level;
    const spanned = overlapping(this.#spans, word).some((span) => (span.risk == null) === (measure === "entropy"));
    return spanned ? Math.max(level, measure === "entropy" ? 2 : 1) : level;
  }

  #describe(node) {
    const word = node?.isConnected ? this.#byElement.get(node) : null;
    this.#described?.removeAttribute("aria-describedby");
    this.#described = word?.node;
    this.#popover.hidden = !word || !(this.#measures.length || this.#weighed.length);
    if (this.#popover.hidden) return;
    node.setAttribute("aria-describedby", this.#popover.id);
    const scores = { risk: this.#value(word, "risk"), entropy: this.#value(word, "entropy") };
    fill(this.#popover, alternatives(word, LEVEL_NAMES[word.level], scores, overlapping(this.#weighed, word)));
    this.#place(node);
  }

  #place(node) {
    const [word, frame, box] = [node, this.element, this.#popover].map((each) => each.getBoundingClientRect());
    const flips = word.bottom + box.height + 16 > innerHeight && word.top - box.height > 72;
    const left = Math.min(word.left - 12 - frame.left, frame.width - box.width + 8);
    this.#popover.style.left = `${Math.max(left, -8)}px`;
    this.#popover.style.top = `${(flips ? word.top - box.height - 8 : word.bottom + 8) - frame.top}px`;
  }

  #focused(node) {
    if (!this.#byElement.has(node)) return;
    this.#setTabStop(node);
    this.#describe(node);
  }

  /** The whole answer is one stop for the Tab key. */
  #setTabStop(node) {
    if (this.#tabStop) this.#tabStop.tabIndex = -1;
    this.#tabStop = node;
    if (node) node.tabIndex = 0;
  }

  #onKey(event) {
    if (event.key === "Escape") return this.#describe(null);
    const words = this.#pieces.filter((piece) => piece.kind !== "space");
    const at = words.indexOf(this.#byElement.get(event.target));
    const next = {
      ArrowRight: () => words[at + 1],
      ArrowLeft: () => words[at - 1],
      ArrowDown: () => words.find((word, index) => index > at && word.level > 1),
      ArrowUp: () => words.findLast((word, index) => index < at && word.level > 1),
      Home: () => words[0],
      End: () => words.at(-1),
    }[event.key];
    if (!next || event.altKey || event.metaKey) return;
    event.preventDefault();
    next()?.node.focus();
  }
}
