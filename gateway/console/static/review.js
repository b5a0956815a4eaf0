// Review: the audit log or a random sample of it, and the labels so far.

import { link } from "./address.js";
import { browse } from "./browse.js";
import { h } from "./dom.js";
import { labelProgress } from "./label-progress.js";
import { sample } from "./sample.js";

export function review({ session, params, signal }) {
  const isSample = params.mode === "sample";
  const progress = labelProgress(signal);
  const tab = (label, mode, isCurrent) => {
    const onclick = (event) => (event.currentTarget.href = link("review", { mode, model: params.model }));
    return h("a", { href: link("review", { mode }), onclick, "aria-current": String(isCurrent) }, label);
  };
  const tabs = h(".segmented", tab("All records", null, !isSample), tab("Random sample", "sample", isSample));
  const page = (isSample ? sample : browse)({ session, params, signal, progress });
  return h(".review", h(".heading", h("h1", "Review"), tabs), page, progress.element);
}
