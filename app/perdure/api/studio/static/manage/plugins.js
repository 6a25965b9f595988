// The catalogue, with a switch for each plugin and each of its capabilities.
import { getAll, post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { plural, sentence } from "../lib/format.js";
import { may, me } from "../lib/identity.js";
import { badge, toggle } from "../ui/controls.js";
import { filters } from "../ui/filters.js";
import { Rows } from "../ui/rows.js";
import { announce, empty, failed } from "../ui/states.js";

/** @typedef {{ plugin: Api["CataloguePlugin"], ids: string[] }} Found `ids` are the capabilities to show, in order. */

const TYPES = [
  ["", "Any"],
  ["tool", "Tools"],
  ["skill", "Skills"],
  ["sub_agent", "Sub-agents"],
];
const FILTERS = [
  { name: "q", label: "Search", placeholder: "Name or task" },
  { name: "type", label: "Type", options: TYPES },
];

/**
 * A search finds capabilities, and the page groups them by plugin. So it reads the whole catalogue, without pages.
 * @param {Place} place
 */
export async function pluginsView(place) {
  const cards = new Rows(
    (found) => pluginCard(found, (changed) => cards.replace(changed)),
    (found) => found.plugin.id,
    true,
  );
  const chosen = filters(place, FILTERS, () => reload().then(() => announce(total.textContent)));
  const total = h("p.muted");
  const state = h("div");
  let latest = 0;

  async function load(isLive) {
    const mine = ++latest;
    const found = await catalogue(chosen.values());
    if (mine !== latest) return;
    cards.take(found, false);
    if (isLive && cards.size && !cards.isAtRest) return;
    cards.arrange(found.length);
    put(total, found.length > 0 && plural(found.length, "plugin"));
    put(state, !found.length && none(chosen.isFiltered()));
  }

  async function reload() {
    await load(false).catch((error) => {
      cards.arrange(0);
      put(total);
      put(state, failed(error, reload));
    });
  }

  place.keep();
  place.onChange(["plugins"], () => load(true));
  await reload();
  return [chosen.element, total, cards.element, state];
}

const none = (isFiltered) =>
  isFiltered
    ? empty("search", "Nothing matches", "Names, tags and descriptions are searched. Try another word.")
    : empty("manage", "No plugins", "Those in the config's plugins, skills and mcps appear here.");

/** @returns {Promise<Found[]>} */
async function catalogue({ q = "", type = undefined }) {
  const [plugins, matches] = await Promise.all([
    getAll("plugins"),
    q || type ? getAll("capabilities", { q, type }) : null,
  ]);
  if (!matches) return plugins.map((plugin) => ({ plugin, ids: plugin.capabilities.map(({ id }) => id) }));
  return [...Map.groupBy(matches, (match) => plugins.find((plugin) => plugin.id === match.plugin_id))]
    .filter(([plugin]) => plugin)
    .map(([plugin, best]) => ({ plugin, ids: best.map(({ id }) => id) }));
}

/** @param {Found} first */
function pluginCard(first, switched) {
  const element = h("section.card.flush");
  let shown = first;

  function switchFor({ id, enabled }, isLocked) {
    if (!may("manage") || me.user_id) return enabled ? badge("completed", "On") : badge("cancelled", "Off");
    const change = async (isOn) => {
      const { plugin } = await post(isOn ? "plugins/{id}/enable" : "plugins/{id}/disable", undefined, {
        params: { id },
      });
      switched({ ...shown, plugin });
    };
    return toggle(null, enabled, change, { "aria-label": id, disabled: isLocked });
  }

  /** @param {Found} found */
  function update(found) {
    shown = found;
    const { plugin, ids } = found;
    const focused = element.contains(document.activeElement) && document.activeElement.ariaLabel;
    const capabilities = ids.flatMap((id) => plugin.capabilities.find((capability) => capability.id === id) ?? []);
    const rows = capabilities.map((capability) =>
      h(
        "li.item",
        h(
          "div",
          h(
            "p.tags",
            h("strong", capability.name),
            h("span.tag.skill", sentence(capability.type)),
            capability.tags.map((tag) => h("span.tag", tag)),
          ),
          h("p.muted.brief", capability.description),
        ),
        switchFor(capability, !plugin.enabled),
      ),
    );
    const about = h(
      "div",
      h("h2", plugin.name, h("span.hint", ` version ${plugin.version}${plugin.loaded ? "" : ", not in this deploy"}`)),
      h("p.muted.brief", plugin.description),
    );
    put(element, h("header.item", about, switchFor(plugin, false)), h("ul.rows", rows));
    const switches = [...element.querySelectorAll("[role=switch]")];
    switches.find((each) => each.ariaLabel === focused)?.focus({ preventScroll: true });
  }

  update(first);
  return { element, update };
}
