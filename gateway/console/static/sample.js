// Labels answers that the log draws at random. Only such labels can certify a threshold.

import { link, remember } from "./address.js";
import { call } from "./api.js";
import { field, fill, h, revealTop, select, shortcuts } from "./dom.js";
import { Labeller } from "./labeller.js";
import { button, empty, howToStoreText, loader } from "./notices.js";
import { blindRecordView, labelBadge } from "./record.js";

export function sample({ session, params, signal, progress }) {
  const chooser = h("div");
  const previous = h("p.previous", { role: "status" });
  const card = h("section.card.detail", { "aria-label": "Record" });
  const load = loader(card, signal);
  let labeller = null;
  let withText = true;

  async function chooseModel(signal) {
    const names = (await call("admin/models", { signal })).filter((each) => each.answers).map((each) => each.model);
    params.model ||= names[0];
    const choose = (model) => {
      remember("review", Object.assign(params, { model }));
      document.activeElement.blur(); // or the menu would take the next R or W
      draw();
    };
    if (params.model)
      fill(
        chooser,
        field(
          "Model",
          select(
            names.map((name) => [name, name]),
            params.model,
            choose,
          ),
        ),
      );
  }

  function draw() {
    labeller = null;
    load(async (signal) => {
      if (!chooser.firstChild) await chooseModel(signal);
      progress.show(params.model);
      const query = { model: params.model, with_text: withText };
      return params.model ? call("admin/sample", { method: "POST", query, signal }) : null;
    }, show);
  }

  function show(record) {
    if (!record) return nothing();
    const onDone = (label) => {
      const change = h("a", { href: link("review", { id: record.id }) }, "See its scores or change it");
      fill(previous, "Last answer:", label ? labelBadge(label) : h("span.badge", "Skipped"), change);
      revealTop(card);
      draw();
    };
    labeller = new Labeller(record, onDone, { maySkip: true });
    return [blindRecordView(record, session), labeller.element];
  }

  function nothing() {
    if (params.model && withText && session.store_text !== "all") {
      const withoutText = () => {
        withText = false;
        draw();
      };
      return empty(
        "A sample needs the text of every answer",
        howToStoreText(),
        h("p", "If you keep the text elsewhere, draw ids and look each one up there."),
        button("Draw without text", withoutText),
      );
    }
    return empty(
      "Nothing to draw",
      h("p", "There is no scored answer that has not been drawn. Come back after more traffic."),
      h("a.button", { href: link("playground") }, "Open the playground"),
    );
  }

  shortcuts({ r: () => labeller?.label(false), w: () => labeller?.label(true), s: () => labeller?.skip() }, signal);
  draw();
  const why = h(
    "p",
    "Only labels on answers drawn at random can certify a threshold. Scores and shading are hidden so that they " +
      "cannot sway you. Skip as little as you can: leaving out the hard cases flatters the result.",
  );
  return h(".sample", h(".sample-about", chooser, why, previous), card);
}
