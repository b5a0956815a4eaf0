// The page and its settings live in the fragment, as in #/review?model=small, so that links and Back work.

import { queryString } from "./api.js";

export function currentAddress() {
  const [, page, query] = /^(?:#\/(\w+)\??(.*))?/.exec(location.hash);
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(page, params) {
  return `#/${page}${queryString(params)}`;
}

/** Notes a change within a page, without drawing the page again. */
export function remember(page, params) {
  history.replaceState(null, "", link(page, params));
}

/** Reads #key=...&model=..., as `qualm demo` prints it, and removes the key from the address bar. */
export function takeInvitation() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (!given.has("key")) return null;
  remember("playground", { model: given.get("model") });
  return given.get("key").replaceAll(" ", "+"); // a base64 key, pasted as it is
}
