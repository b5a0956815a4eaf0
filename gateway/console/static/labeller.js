// The bar that labels a record right or wrong.

import { call, saveLabel } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { problem } from "./notices.js";

export class Labeller {
  #record;
  #onDone;
  #isSaving = false;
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
    const buttons = h(".row", [...this.#buttons.values()], skip);
    this.element = h(".labeller", this.#error, h("span", "Is this answer right?"), buttons);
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
    if (this.#isSaving) return;
    this.#isSaving = true;
    fill(this.#error);
    await send().then(this.#onDone, (error) => fill(this.#error, problem("That was not saved", error.message)));
    this.#isSaving = false;
  }

  #mark(hallucinated) {
    for (const [meaning, button] of this.#buttons) button.setAttribute("aria-pressed", meaning === hallucinated);
  }
}

function choice(symbol, label, key, onclick) {
  const hint = h("kbd", { "aria-hidden": "true" }, key);
  return h("button.button", { type: "button", onclick, "aria-keyshortcuts": key }, symbol && icon(symbol), label, hint);
}
