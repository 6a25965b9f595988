import { h } from "../lib/dom.js";
import { may, me } from "../lib/identity.js";
import { heading, tabs } from "../ui/controls.js";
import { improvementsView } from "./improvements.js";
import { keysView } from "./keys.js";
import { memoryView } from "./memory.js";
import { pluginsView } from "./plugins.js";
import { usageView } from "./usage.js";

/** @type {{ name: string, label: string, right: Api["Me"]["rights"][0], view: (place: Place) => unknown, spansUsers?: boolean }[]} */
const SECTIONS = [
  { name: "plugins", label: "Plugins", right: "read", view: pluginsView },
  { name: "improvements", label: "Improvements", right: "read", view: improvementsView, spansUsers: true },
  { name: "memory", label: "Memory", right: "read", view: memoryView },
  { name: "keys", label: "Keys", right: "manage", view: keysView },
  { name: "usage", label: "Usage", right: "read", view: usageView },
];

/** @param {Place} place */
export async function show(place) {
  const open = SECTIONS.filter((section) => may(section.right) && !(section.spansUsers && me.user_id));
  const current = open.find((section) => section.name === place.part) ?? open[0];
  document.title = `${current.label} · Perdure`;
  const links = open.map(({ name, label }) => [`#/manage/${name}`, label]);
  return h("div.page", heading("Manage"), tabs("Manage", links, `#/manage/${current.name}`), await current.view(place));
}
