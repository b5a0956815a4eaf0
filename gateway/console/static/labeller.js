// The bar that labels a record right or wrong.

import { call, saveLabel } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { problem } from "./notices.js";

// The next record can appear within milliseconds, in time for the second half of a double press. Nobody has read it.
const UNREAD_MS = 400;

export class Labeller {
  #record;
  #onDone;
  #choices;
  #isReady;
  #error = h("div");
  #buttons = new Map([
    [false, choice("check", "Right", "R", () => this.label(false))],
    [true, choice("cross", "Wrong", "W", () => this.label(true))],
  ]);

  /** `onDone` gets the saved label, or null after a skip. */
  constructor(record, onDone, { maySkip = false } = {}) {
    this.#record = record;
    this.#onDone = onDone;
    const skip = maySkip && choice(null, "Cannot tell", "S", () => this.skip());
    this.#choices = h(".row", [...this.#buttons.values()], skip);
    this.element = h(".labeller", this.#error, h("span", "Is this answer right?"), this.#choices);
    this.#setReady(false);
    setTimeout(() => this.#setReady(true), UNREAD_MS);
    if (!maySkip) this.#mark(record.label?.hallucinated);
  }

  label(hallucinated) {
    return this.#save(async () => {
      const label = await saveLabel(this.#record.id, hallucinated);
      this.#mark(label.hallucinated);
      return label;
    });
  }

  skip() {
    return this.#save(() => call(`admin/records/${this.#record.id}/skip`, { method: "POST" }).then(() => null));
  }

  async #save(send) {
    if (!this.#isReady) return;
    this.#setReady(false);
    fill(this.#error);
    await send().then(this.#onDone, (error) => fill(this.#error, problem("That was not saved", error.message)));
    this.#setReady(true);
  }

  #setReady(isReady) {
    this.#isReady = isReady;
    for (const button of this.#choices.children) button.ariaDisabled = !isReady;
  }

  #mark(hallucinated) {
    for (const [meaning, button] of this.#buttons) button.setAttribute("aria-pressed", meaning === hallucinated);
  }
}

function choice(symbol, label, key, onclick) {
  const hint = h("kbd", { "aria-hidden": "true" }, key);
  return h("button.button", { type: "button", onclick, "aria-keyshortcuts": key }, symbol && icon(symbol), label, hint);
}
