// Signs in, and shows the page that the address names.

import { currentAddress, takeInvitation } from "./address.js";
import { adminKey, call } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { failure } from "./notices.js";
import { overview } from "./overview.js";
import { playground } from "./playground.js";
import { review } from "./review.js";
import { signIn } from "./sign-in.js";

const PAGES = new Map(Object.entries({ playground, review, overview }));
const THEME = "qualm-theme";

const [main, nav, account] = ["main", "nav", ".account"].map((selector) => document.querySelector(selector));
let session = null;
let shown = new AbortController();

async function start() {
  const invited = takeInvitation();
  if (invited) adminKey.set(invited);
  try {
    session = await call("admin/session");
    showPage();
  } catch (error) {
    session = null;
    if (error.refusesAdmin || error.code === "odd_key") {
      show("Sign in", () => signIn(error, Boolean(adminKey.get()), start));
      adminKey.forget();
    } else {
      show("Error", () => h(".gate", failure(error, start)));
    }
  }
}

function showPage() {
  const { page, params } = currentAddress();
  const name = PAGES.has(page) ? page : "playground";
  for (const tab of nav.children) tab.setAttribute("aria-current", tab.hash === `#/${name}` ? "page" : "false");
  show(name[0].toUpperCase() + name.slice(1), (signal) => PAGES.get(name)({ session, params, signal }));
}

function show(title, draw) {
  shown.abort();
  shown = new AbortController();
  document.title = `${title} · Qualm`;
  nav.hidden = !session;
  fill(
    account,
    session?.shadow && h("span.badge", { title: "Rules are recorded, and change nothing" }, "Shadow mode"),
    h("button.button.quiet", { "aria-label": "Switch between light and dark", onclick: switchTheme }, icon("theme")),
    session && h("button.button.quiet", { title: `Signed in as ${session.admin}`, onclick: signOut }, "Sign out"),
  );
  fill(main, draw(shown.signal));
  main.querySelector("[autofocus]")?.focus();
}

function signOut() {
  adminKey.forget();
  location.reload(); // so that no answer or upstream key stays in memory
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if (localStorage.getItem(THEME) && localStorage.getItem(THEME) !== system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, system === "dark" ? "light" : "dark");
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

addEventListener("hashchange", () => (session && currentAddress().page ? showPage() : start()));
addEventListener("key-refused", () => {
  if (!session) return; // several calls fail at once
  session = null;
  start();
});
applyTheme();
start();
