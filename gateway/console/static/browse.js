// The list of records, and the open one beside it.

import { link, remember } from "./address.js";
import { call } from "./api.js";
import { fill, h, icon, revealTop, shortcuts } from "./dom.js";
import { FILTERS, filters, isFiltered } from "./filters.js";
import { Labeller } from "./labeller.js";
import { button, empty, failure, loader } from "./notices.js";
import { recordView } from "./record.js";
import { recordRow } from "./record-row.js";

export function browse(page) {
  return new Browser(page).element;
}

class Browser {
  #page;
  #rows = [];
  #cursor = null;
  #more = null;
  #labeller = null;
  #items = h("ol.records");
  #foot = h(".list-foot");
  #list = h("section.card.list", { "aria-label": "Records" });
  #detail = h("section.card.detail", { "aria-label": "Record" });
  #back = h("button.button.quiet.back", { onclick: () => this.#return() }, icon("back"), "Back to the list");
  #panes = h(".panes", this.#back, this.#list, this.#detail);
  #loadList;
  #loadDetail;

  constructor(page) {
    const { params, signal } = (this.#page = page);
    this.#loadList = loader(this.#list, signal);
    this.#loadDetail = loader(this.#detail, signal);
    const refilter = () => {
      delete params.id;
      this.#search();
    };
    this.element = h(
      ".browse",
      filters(params, signal, refilter, (id) => this.#open(id)),
      this.#panes,
    );
    const label = (hallucinated) => () => this.#labeller?.label(hallucinated);
    shortcuts({ j: () => this.#step(1), k: () => this.#step(-1), r: label(false), w: label(true) }, signal);
    this.#search();
  }

  #fetch(signal, cursor) {
    const query = Object.fromEntries(FILTERS.map((name) => [name, this.#page.params[name]]));
    return call("admin/records", { query: { ...query, cursor }, signal });
  }

  #search() {
    const { params, progress } = this.#page;
    this.#rows = [];
    this.#cursor = null;
    progress.show(params.model);
    if (params.id) this.#open(params.id);
    else this.#close();
    this.#loadList(
      (signal) => this.#fetch(signal),
      (found) => {
        fill(this.#items);
        this.#add(found);
        if (!this.#rows.length) return this.#nothing();
        if (!params.id && matchMedia("(min-width: 860px)").matches) this.#open(this.#rows[0].record.id);
        return [h(".scroll", this.#items, this.#foot), keyHints()];
      },
    );
  }

  #add({ records, cursor }) {
    for (const record of records) {
      const onclick = () => this.#open(record.id);
      const row = { record, node: h("button.record-row", { type: "button", onclick }) };
      this.#rows.push(row);
      this.#items.append(h("li", row.node));
      this.#draw(row);
    }
    this.#cursor = cursor;
    fill(this.#foot, cursor && button("Show older", () => this.#older()));
  }

  #draw({ record, node }) {
    const { params, session } = this.#page;
    fill(node, recordRow(record, params.score || "risk", session.doubtful));
    node.setAttribute("aria-current", record.id === params.id);
  }

  #older() {
    if (!this.#cursor) return;
    const rows = this.#rows;
    this.#more ??= this.#fetch(this.#page.signal, this.#cursor)
      .then((found) => rows === this.#rows && this.#add(found))
      .catch((error) =>
        fill(
          this.#foot,
          failure(error, () => this.#older()),
        ),
      )
      .finally(() => (this.#more = null));
    return this.#more;
  }

  async #step(by) {
    const from = this.#page.params.id;
    const at = this.#rows.findIndex((row) => row.record.id === from) + by;
    if (at === this.#rows.length) await this.#older();
    // While older records loaded, the user may have opened another one, or changed the filters.
    if (!this.#rows[at] || this.#page.params.id !== from) return;
    this.#open(this.#rows[at].record.id);
    this.#rows[at].node.focus({ preventScroll: true });
    const [row, frame] = [this.#rows[at].node, this.#items.parentNode].map((each) => each.getBoundingClientRect());
    this.#items.parentNode.scrollTop += Math.min(row.top - frame.top, Math.max(row.bottom - frame.bottom, 0));
  }

  #select(id) {
    this.#page.params.id = id;
    remember("review", this.#page.params);
    // No key may label a record that is not yet, or no longer, on the screen.
    this.#labeller = null;
    this.#panes.classList.toggle("has-record", Boolean(id));
    for (const { record, node } of this.#rows) node.setAttribute("aria-current", record.id === id);
  }

  #close() {
    this.#select(undefined);
    this.#loadDetail(
      async () => {},
      () => null,
    );
  }

  #return() {
    const row = this.#rows.find((each) => each.record.id === this.#page.params.id);
    this.#close();
    row?.node.focus();
  }

  #open(id) {
    if (this.#page.signal.aborted) return;
    this.#select(id);
    revealTop(this.#panes);
    this.#loadDetail(
      (signal) => call(`admin/records/${encodeURIComponent(id)}`, { signal }),
      (record) => {
        this.#labeller =
          record.outcome === "answered" ? new Labeller(record, (label) => this.#labelled(id, label)) : null;
        return [recordView(record, this.#page.session), this.#labeller?.element];
      },
    );
  }

  #labelled(id, label) {
    const row = this.#rows.find((each) => each.record.id === id);
    this.#page.progress.refresh();
    if (!row) return;
    row.record.label = label;
    this.#draw(row);
    if (id === this.#page.params.id) this.#step(1);
  }

  #nothing() {
    if (isFiltered(this.#page.params)) {
      const clear = h("a.button", { href: link("review") }, "Clear the filters");
      return empty("No records match", h("p", "Try a longer period or fewer filters."), clear);
    }
    return empty(
      "No records yet",
      h("p", "Every call through the gateway is listed here. Point a client at it, or ask something yourself."),
      h("a.button", { href: link("playground") }, "Open the playground"),
    );
  }
}

function keyHints() {
  const hint = (keys, meaning) =>
    h(
      "span",
      [...keys].map((key) => h("kbd", key)),
      meaning,
    );
  return h(".key-hints", hint("JK", "older, newer"), hint("R", "right"), hint("W", "wrong"));
}
