// What the console shows without a valid admin key.

import { adminKey } from "./api.js";
import { field, h } from "./dom.js";
import { button, problem, prose, snippet } from "./notices.js";

export function signIn(error, hadKey, retry) {
  return h(".gate", h(".card", error.code === "no_admin_keys" ? closed(retry) : form(hadKey, retry)));
}

function closed(retry) {
  return [
    h("h1", "The console is closed"),
    h("p", "It shows prompts and answers, so it needs an admin key, and this gateway has none. Add one to the config:"),
    snippet("auth:\n  admin_keys:\n    me: ${QUALM_ADMIN_KEY}"),
    h("p", prose("Set `QUALM_ADMIN_KEY` to a long random string and restart the gateway.")),
    button("Check again", retry),
  ];
}

function form(hadKey, retry) {
  const key = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    adminKey.set(key.value.trim());
    retry();
  };
  return [
    h("h1", "Sign in"),
    h(
      "p",
      prose("Use a key from `auth.admin_keys` in the gateway's config, or open the link that `qualm demo` printed."),
    ),
    hadKey && problem("That key was refused", "It may be a client's key, or one from an earlier run of the demo."),
    h(
      "form",
      { onsubmit },
      field("Admin key", key, "It is kept until you close this tab."),
      h("button.button.primary", "Sign in"),
    ),
  ];
}
