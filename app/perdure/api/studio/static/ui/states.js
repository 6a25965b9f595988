// Empty, loading and failed, and the ways of telling someone what just happened.
import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

const TOAST_MS = 6000;

export const loading = () => h("div.loading", { role: "status" }, h("span.unseen", "Loading"), h("i"), h("i"), h("i"));

export const empty = (name, title, ...help) => h("div.empty", icon(name), h("h2", title), h("p", help));

export const failed = (error, retry) =>
  h(
    "div.empty",
    { role: "alert" },
    icon("alert"),
    h("h2", error.status === 404 ? "Not found" : "This couldn't be loaded"),
    h("p", error.message),
    h("button", { onclick: retry }, "Try again"),
  );

export const notice = (tone, ...content) => h(`div.notice.${tone}`, content);

export function toast(message) {
  const shown = h("div.toast", message);
  document.getElementById("toasts").replaceChildren(shown);
  setTimeout(() => shown.remove(), TOAST_MS);
}

/** For screen readers alone. */
export function announce(message) {
  document.getElementById("announcer").textContent = message;
}

/** `reason` is a sentence, or null once the pages are up to date again. */
export function showOutage(reason) {
  const banner = document.getElementById("offline");
  const message = reason ? `Not up to date. ${reason} Trying again…` : "";
  if (banner.textContent !== message) banner.textContent = message;
}
