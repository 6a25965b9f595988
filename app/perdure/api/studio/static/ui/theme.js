// Light or dark: as the system says, until someone chooses the other.
import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

const KEY = "perdure.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

function toggle() {
  if (localStorage.getItem(KEY)) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark");
  applyTheme();
}

export const themeButton = () =>
  h("button.plain", { "aria-label": "Switch light and dark", title: "Light or dark", onclick: toggle }, icon("theme"));
