// The playground's form: the question, its context, and the request's settings.

import { call, send } from "./api.js";
import { field, fill, h } from "./dom.js";

export class QuestionForm {
  #session;
  #question = h("textarea.question", {
    rows: 2,
    required: true,
    autofocus: true,
    dir: "auto",
    "aria-label": "Question",
    placeholder: "Ask something that the model might not know",
  });
  #context = h("textarea", { rows: 4, dir: "auto", placeholder: "Paste the passages that the answer should rest on" });
  #system = h("textarea", { rows: 2, dir: "auto" }, "You are a helpful assistant.");
  #model = h("input", { list: "models", required: true, spellcheck: "false", placeholder: "Name a model" });
  #models = h("datalist", { id: "models" });
  #temperature = h("input", { type: "number", min: 0, max: 2, step: "any", placeholder: "Model's default" });
  #maxTokens = h("input", { type: "number", min: 1, step: 1 });
  #key = h("input", { type: "password", autocomplete: "off", placeholder: "Optional" });
  #submit = h("button.button.primary", "Ask");
  #stop = h("button.button", { type: "button", hidden: true }, "Stop");
  #showSettings;
  #showContext;

  constructor(session, onAsk, onStop) {
    this.#session = session;
    const keyHint = session.has_client_keys
      ? "Give a client's key to get that client's rules and detectors."
      : "If the config holds no upstream key, give the upstream's own. It is not saved.";
    const context = h(".drawer", field("Context", this.#context));
    const settings = h(
      ".drawer.settings",
      field("System prompt", this.#system),
      field("Temperature", this.#temperature),
      field("Most tokens", this.#maxTokens),
      field("API key", this.#key, keyHint),
    );
    const [contextToggle, settingsToggle] = [toggle("Context", context), toggle("Settings", settings)];
    [this.#showContext, this.#showSettings] = [contextToggle.show, settingsToggle.show];
    const model = h("label.model", h("span", "Model"), this.#model, this.#models);
    const tools = h(".tools", model, contextToggle.button, settingsToggle.button, this.#submit, this.#stop);
    this.element = h("form.card.composer", this.#question, tools, context, settings);

    this.element.addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.#question.value.trim()) onAsk(this.#request(), this.#key.value.trim() || undefined);
    });
    this.element.addEventListener(
      "invalid",
      ({ target }) => settings.contains(target) && this.#showSettings(true),
      true,
    );
    this.#question.addEventListener("keydown", (event) => {
      // Enter also ends an input method's composition, which Safari reports only as key code 229.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
      event.preventDefault();
      this.element.requestSubmit();
    });
    this.#context.addEventListener("input", () => this.#markContext(contextToggle.button));
    this.#stop.addEventListener("click", onStop);
    this.#model.addEventListener("input", () => this.#showLimit());
    this.#key.addEventListener("change", () => this.#listModels());
    this.model = session.detector_models[0]?.model ?? "";
    this.#listModels();
  }

  set model(name) {
    this.#model.value = name;
    this.#showLimit();
  }

  set busy(isBusy) {
    const hadFocus = [this.#submit, this.#stop].includes(document.activeElement);
    this.#submit.hidden = isBusy;
    this.#stop.hidden = !isBusy;
    if (hadFocus) (isBusy ? this.#stop : this.#submit).focus();
  }

  askExample({ question, context = "" }) {
    this.#question.value = question;
    this.#context.value = context;
    this.#context.dispatchEvent(new Event("input"));
    this.#showContext(Boolean(context));
    this.element.requestSubmit();
  }

  askForKey() {
    this.#showSettings(true);
    this.#key.focus();
  }

  #request() {
    const [question, context, system] = [this.#question, this.#context, this.#system].map((each) => each.value.trim());
    // Worded as `qualm collect` words it, which is what detectors are fitted on.
    const content = context ? `Context: ${context}\n\nQuestion: ${question}` : question;
    return {
      model: this.#model.value.trim(),
      messages: [...(system ? [{ role: "system", content: system }] : []), { role: "user", content }],
      temperature: this.#temperature.value ? this.#temperature.valueAsNumber : undefined,
      max_tokens: this.#maxTokens.value ? this.#maxTokens.valueAsNumber : this.#limit(),
    };
  }

  /** A detector gives no risk for an answer far longer than those that it learnt from. */
  #limit() {
    return this.#session.detector_models.find((each) => each.model === this.#model.value.trim())?.longest ?? undefined;
  }

  #showLimit() {
    this.#maxTokens.placeholder = this.#limit() ?? "No limit";
  }

  #markContext(button) {
    button.classList.toggle("in-use", Boolean(this.#context.value.trim()));
  }

  /** Suggestions only: many upstreams list no models, or none without a key. */
  async #listModels() {
    const key = this.#key.value.trim() || undefined;
    const [used, offered] = await Promise.allSettled([
      call("admin/models", { query: { since: "24h" } }).then((all) => all.filter((each) => each.answers)),
      send("v1/models", { key, signal: AbortSignal.timeout(3000) }).then((response) => response.json()),
    ]);
    const names = new Set([
      ...this.#session.detector_models.map((each) => each.model),
      ...(used.value ?? []).map((each) => each.model),
    ]);
    const listed = Array.isArray(offered.value?.data) ? offered.value.data.map((each) => each.id) : [];
    const guess = [...names][0] ?? (listed.length === 1 ? listed[0] : "");
    if (!this.#model.value) this.model = guess;
    fill(
      this.#models,
      [...new Set([...names, ...listed])].map((value) => h("option", { value })),
    );
  }
}

function toggle(label, drawer) {
  const button = h("button.button.quiet", { type: "button", onclick: () => show(drawer.hidden) }, label);
  function show(isOpen) {
    drawer.hidden = !isOpen;
    button.setAttribute("aria-expanded", isOpen);
  }
  show(false);
  return { button, show };
}
