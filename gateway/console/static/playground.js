// Ask a question, and watch the answer arrive with its words shaded.

import { link } from "./address.js";
import { ApiError, call } from "./api.js";
import { ask } from "./chat.js";
import { fill, h } from "./dom.js";
import { button, empty, failure, problem } from "./notices.js";
import { QuestionForm } from "./question-form.js";
import { ShadedText } from "./shaded-text.js";
import { verdict } from "./verdict.js";

const EXAMPLES = [
  { label: "A well-known fact", question: "What is the capital of France?" },
  { label: "An obscure one", question: "Who won the 1957 Nobel Prize in Chemistry?" },
  {
    label: "One that the context cannot answer",
    question: "Who designed the lighthouse?",
    context: "The Skerry Point lighthouse was first lit in 1871. It is 31 metres tall and was automated in 1988.",
  },
];

const ENDINGS = {
  length: "Cut off at the token limit. Raise it in Settings.",
  stopped: "Stopped before the end, so the answer was not judged.",
};

let kept = null;

/** The page is built once, so that a look at another page loses neither the question nor the answer. */
export function playground({ session, params }) {
  if (kept?.session !== session) kept = new Playground(session);
  if (params.model) kept.form.model = params.model;
  return kept.element;
}

class Playground {
  #answer = h("section.card.answer", { "aria-label": "Answer" });
  #verdict = h("aside.card.verdict", { "aria-label": "Scores" });
  #announcement = h(".unseen", { role: "status" });
  #running = null;

  constructor(session) {
    this.session = session;
    this.form = new QuestionForm(session, this.#ask.bind(this), () => this.#running.abort());
    const parts = [this.form.element, this.#answer, this.#verdict, this.#announcement];
    this.element = h(".playground", h("h1.unseen", "Playground"), parts);
    const examples = EXAMPLES.map((example) => button(example.label, () => this.form.askExample(example)));
    const pitch = [
      "Each word is shaded by how ",
      h("span.swatch", { "data-level": 2 }, "doubtful"),
      " it is. Point at one to see what else the model weighed.",
    ];
    fill(this.#answer, empty("See where the model is guessing", h("p", pitch), h(".row", examples)));
    fill(this.#verdict, verdict(null, session));
  }

  async #ask(request, key) {
    this.#running?.abort();
    const running = (this.#running = new AbortController());
    const text = new ShadedText(this.session.doubtful);
    const status = h("p.waiting", "Waiting for the model");
    fill(this.#answer, status, text.element);
    fill(this.#verdict, verdict(null, this.session));
    fill(this.#announcement);
    this.form.busy = true;
    if (this.#mayHold()) status.append(". A rule may hold the answer until it is judged");
    let ending;
    try {
      ending = await this.#read(ask(request, key, running.signal), text, status);
    } catch (error) {
      ending = error.uncertainty ? { note: error.uncertainty } : { error };
      if (error.uncertainty) text.append(error.message);
    }
    if (this.#running !== running) return;
    status.remove();
    this.form.busy = false;
    if (ending.note) return this.#finish(text, ending);
    this.#answer.append(running.signal.aborted ? h("p.footnote", ENDINGS.stopped) : this.#explain(ending.error));
  }

  async #read(chunks, text, status) {
    let ending = { error: new ApiError(502, "The answer ended before it could be judged. Ask again.") };
    for await (const { text: more, weighed, isReasoning, note, finishReason } of chunks) {
      const isRunning = note?.status === "running";
      if (isReasoning) fill(status, "The model is reasoning");
      if (more) {
        status.remove();
        text.append(more, isRunning ? note.tokens : [], weighed);
      }
      if (isRunning) fill(this.#verdict, verdict(note, this.session));
      else if (note) ending = { note, finishReason };
    }
    return ending;
  }

  async #finish(text, { note, finishReason }) {
    const isWithheld = note.action === "block";
    // A withheld answer's place is taken by the rule's message, which its scores do not describe.
    if (!isWithheld) text.finish(note);
    const remark = isWithheld ? "The policy withheld the answer. This is what a client gets." : ENDINGS[finishReason];
    const open = h("a", { href: link("review", { id: note.id }) }, "Open in Review");
    this.#answer.append(h("p.footnote", open, remark && h("span", remark)));
    fill(this.#verdict, verdict(note, this.session));
    fill(this.#announcement, "The answer is complete.");
    if (this.session.shadow) {
      const running = this.#running;
      const record = await call(`admin/records/${note.id}`).catch(() => undefined);
      if (this.#running === running) fill(this.#verdict, verdict(note, this.session, record));
    }
  }

  #mayHold() {
    return !this.session.shadow && this.session.rules.some((rule) => ["block", "escalate"].includes(rule.action));
  }

  #explain(error) {
    const retry = () => this.form.element.requestSubmit();
    if (error.status === 401 || error.code === "odd_key") {
      const giveKey = button("Enter an API key", () => this.form.askForKey());
      return problem("The request needs a valid API key", error.message, giveKey);
    }
    if (!error.status) return failure(error, retry);
    return problem("The model gave no complete answer", error.message, button("Try again", retry));
  }
}
