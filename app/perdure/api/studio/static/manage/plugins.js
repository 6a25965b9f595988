// The catalogue, with a switch for each plugin and each of its capabilities.
import { getAll, path, post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { may, me } from "../lib/identity.js";
import { badge, field, select, toggle } from "../ui/controls.js";
import { filters } from "../ui/paged.js";
import { empty, failed } from "../ui/states.js";

const TYPES = [
  ["", "Any"],
  ["tool", "Tools"],
  ["skill", "Skills"],
  ["sub_agent", "Sub-agents"],
];

export async function pluginsView() {
  const list = h("div.stack");
  let latest = 0;

  async function load(query) {
    const mine = ++latest;
    const shown = await catalogue(query).catch((error) => failed(error, () => load(query)));
    if (mine === latest) put(list, shown);
  }

  const chosen = filters(
    load,
    field("Search", h("input", { name: "q", type: "search", placeholder: "What should it do?" })),
    field("Type", select(TYPES, "", { name: "type" })),
  );
  await load({});
  return [chosen.element, list];
}

async function catalogue(query) {
  const isSearch = Object.keys(query).length > 0;
  const [plugins, matches] = await Promise.all([getAll("plugins"), isSearch && getAll("capabilities", query)]);
  if (!isSearch)
    return plugins.length
      ? plugins.map((plugin) => pluginCard(plugin))
      : empty("manage", "No plugins", "Those in the config's plugins, skills and mcps appear here.");
  const found = [...Map.groupBy(matches, (match) => plugins.find((plugin) => plugin.id === match.plugin_id))].filter(
    ([plugin]) => plugin,
  );
  if (!found.length)
    return empty("search", "Nothing matches", "Names, tags and descriptions are searched. Try another word.");
  return found.map(([plugin, best]) =>
    pluginCard(
      plugin,
      best.map((match) => match.id),
    ),
  );
}

/** `ids` are the capabilities to show, in order. */
function pluginCard(first, ids = first.capabilities.map((capability) => capability.id)) {
  const card = h("section.card.flush");

  function switchFor({ id, enabled }, isLocked) {
    if (!may("manage") || me.user_id) return enabled ? badge("completed", "On") : badge("cancelled", "Off");
    const change = async (isOn) => {
      draw((await post(path`plugins/${id}/${isOn ? "enable" : "disable"}`)).plugin);
      [...card.querySelectorAll("[role=switch]")].find((each) => each.ariaLabel === id).focus();
    };
    return toggle(null, enabled, change, { "aria-label": id, disabled: isLocked });
  }

  function draw(plugin) {
    const capabilities = ids.flatMap((id) => plugin.capabilities.find((capability) => capability.id === id) ?? []);
    const row = (capability) =>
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
      );
    const about = h(
      "div",
      h("h2", plugin.name, h("span.hint", ` version ${plugin.version}${plugin.loaded ? "" : ", not in this deploy"}`)),
      h("p.muted.brief", plugin.description),
    );
    put(card, h("header.item", about, switchFor(plugin, false)), h("ul.rows", capabilities.map(row)));
  }

  draw(first);
  return card;
}
