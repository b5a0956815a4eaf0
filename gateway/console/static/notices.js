// Empty, waiting and failed states. Each says what to do next.

import { fill, h, icon } from "./dom.js";

const TITLES = {
  unreachable: "The gateway is not answering",
  audit_unavailable: "The audit log is not available",
  unknown_record: "No such record",
};

export function empty(title, ...rest) {
  return h(".empty", h("h2", title), rest);
}

export function problem(title, message, ...actions) {
  return h(".problem", { role: "alert" }, icon("alert"), h("div", h("strong", title), h("p", prose(message)), actions));
}

export function failure(error, retry) {
  if (error.code === "audit_disabled") {
    return problem("The audit log is off", "This page reads it. Set `audit.enabled: true` and restart the gateway.");
  }
  const again = retry && ![400, 404].includes(error.status) && button("Try again", retry);
  return problem(TITLES[error.code] ?? "That did not work", error.message, again);
}

export function button(label, onclick) {
  return h("button.button", { type: "button", onclick }, label);
}

/** A sentence in which `names` are code, as in the gateway's own messages. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
}

export function snippet(text) {
  // A browser would also wrap at hyphens, and split an option in two.
  const words = (line) => line.split(/( +)/).map((part) => (part.trim() ? h("span", part) : part));
  const code = h(
    "code",
    text.split(/^/m).map((line) => h("span", words(line))),
  );
  const copy = h("button.copy", { type: "button", onclick }, "Copy");
  async function onclick() {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // plain HTTP on another host has no clipboard
      copy.textContent = "Selected";
    }
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  }
  return h(".snippet", h("pre", code), copy);
}

export function howToStoreText() {
  return [
    h("p", "To keep prompts and answers from now on, add this to the config and restart the gateway."),
    snippet("audit:\n  store_text: all"),
  ];
}

/** Gives `load(fetch, draw)`, which fills `element` with the result or the error. A later load cancels an earlier one. */
export function loader(element, pageSignal) {
  let running;
  return async function load(fetch, draw) {
    running?.abort();
    running = new AbortController();
    const signal = AbortSignal.any([running.signal, pageSignal]);
    element.setAttribute("aria-busy", "true");
    try {
      const result = await fetch(signal);
      if (!signal.aborted) fill(element, draw(result));
    } catch (error) {
      if (!signal.aborted)
        fill(
          element,
          failure(error, () => load(fetch, draw)),
        );
    }
    if (!signal.aborted) element.removeAttribute("aria-busy");
  };
}
