// Builds elements. Strings only ever become text nodes, so nothing that a model or a client wrote is markup.

import { restore } from "./halves.js";

const ICONS = {
  check: "M3 8.5l3.2 3.2L13 4.8",
  cross: "M4 4l8 8M12 4l-8 8",
  block: "M8 2a6 6 0 100 12A6 6 0 008 2zM3.8 3.8l8.4 8.4",
  flag: "M4 14V2.5h8.5L10.5 6l2 3.5H4",
  up: "M8 13V3.5M4 7.5l4-4 4 4",
  back: "M13 8H3.5M7.5 4l-4 4 4 4",
  alert: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 5v3.5M8 11v.01",
  theme: "M13.5 9.6A5.8 5.8 0 116.4 2.5a4.6 4.6 0 007.1 7.1z",
  refresh: "M13 8a5 5 0 11-1.6-3.7L13 5.7M13 2.5v3.2H9.8",
};

/** `h("a.button.quiet", {href, onclick}, "text", child)`. Children that are null or false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

export function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

export function revealTop(element) {
  if (element.getBoundingClientRect().top < 0) element.scrollIntoView();
}

export function field(label, control, hint) {
  return h("label.field", h("span", label), control, hint && h("small", hint));
}

/** `options` are [value, label] pairs. A value that is not among them, say from a link, is added. */
export function select(options, value, onchange) {
  const listed = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  const items = listed.map(([each, label]) => h("option", { value: each, selected: each === value }, label));
  return h("select", { onchange: (event) => onchange(event.target.value) }, items);
}

export function segmented(label, options, value, onchange) {
  const buttons = options.map(([each, text]) =>
    h(
      "button",
      { type: "button", "aria-pressed": String(each === value), onclick: (event) => choose(event, each) },
      text,
    ),
  );
  function choose(event, each) {
    for (const button of buttons) button.setAttribute("aria-pressed", button === event.currentTarget);
    onchange(each);
  }
  return h(".segmented", { role: "group", "aria-label": label }, buttons);
}

/** Single-key shortcuts, until `signal` ends. Typing and the browser's own shortcuts are left alone. */
export function shortcuts(actions, signal) {
  const onKey = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select")) return;
    const action = actions[event.key.toLowerCase()];
    if (action && !event.repeat) {
      event.preventDefault();
      action();
    }
  };
  document.addEventListener("keydown", onKey, { signal });
}

function build(element, classes, rest) {
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The content security policy refuses the `style` attribute, but not this.
    else if (name === "style") for (const each of Object.entries(value)) element.style.setProperty(...each);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(rest));
  return element;
}

function present(children) {
  const given = children.flat(Infinity).filter((child) => child != null && child !== false);
  return given.map((child) => (typeof child === "string" ? restore(child) : child));
}
