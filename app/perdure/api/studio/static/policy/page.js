// Policy: an agent's tiers and settings, their history, and the directory of approvers.
import { get, getAll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, heading, select, tabs } from "../ui/controls.js";
import { empty } from "../ui/states.js";
import { approversView } from "./approvers.js";
import { historyView } from "./history.js";
import { rulesView } from "./rules.js";

const SECTIONS = { rules: "Rules", history: "History", approvers: "Approvers" };
let refocus = false;

/** @param {Place} place */
export async function show(place) {
  const section = Object.hasOwn(SECTIONS, place.part) ? place.part : "rules";
  const asked = place.query.get("agent");
  const addressOf = (part, agent) => `#/policy/${part}${agent ? `?${new URLSearchParams({ agent })}` : ""}`;
  const links = Object.entries(SECTIONS).map(([part, label]) => [addressOf(part, asked), label]);
  const page = h("div.page.narrow", heading("Policy"), tabs("Policy", links, addressOf(section, asked)));
  if (section === "approvers") {
    page.append(...approversView(place));
    return page;
  }
  const agents = await getAll("agents");
  const startable = agents.map(({ name }) => name);
  // An agent's tiers hold for its sub-agents too, so one at the top is the place to begin.
  const isAtTop = (name) => !agents.some((other) => other.agents.includes(name));
  const agent = asked ?? startable.find(isAtTop) ?? startable[0];
  if (!agent) {
    page.append(empty("agent", "There are no agents", "The operator has not set up any yet."));
    return page;
  }
  const options = await get("agents/{name}/settings/options", { name: agent });
  const names = [...new Set([...startable, agent, ...options.sub_agents])].map((name) => [name, name]);
  const choice = select(names, agent);
  choice.onchange = () => {
    const chosen = choice.value;
    choice.value = agent; // Back may show this page again
    refocus = true;
    location.hash = addressOf(section, chosen);
  };
  const view = section === "history" ? historyView(place, agent) : await rulesView(place, options);
  page.append(h("div.filters", field("Agent", choice)), view);
  if (refocus) setTimeout(() => choice.focus());
  refocus = false;
  return page;
}
