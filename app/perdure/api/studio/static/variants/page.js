// Chooses the agent, the tenant and the period, and shows the comparison.
import { get } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { clock, moment } from "../lib/format.js";
import { action, heading } from "../ui/controls.js";
import { filters } from "../ui/filters.js";
import { icon } from "../ui/icons.js";
import { empty, failed, loading } from "../ui/states.js";
import { themeButton } from "../ui/theme.js";
import { comparisonView } from "./comparison.js";
import { openWeightsForm } from "./weights.js";

const DAY_MS = 86_400_000;
const PERIODS = [
  ["1", "The last 24 hours"],
  ["7", "The last 7 days"],
  ["30", "The last 30 days"],
  ["changed", "Since the weights were last set"],
];

/**
 * @param {Place} place
 * @param {Api["AgentVariants"][]} agents
 */
export function variantsPage(place, agents, leave) {
  const out = h("button.plain", { "aria-label": "Sign out", title: "Sign out", onclick: leave }, icon("leave"));
  const page = h("main.page", { tabindex: -1 }, heading("Variants", themeButton(), out));
  if (!agents.length) {
    page.append(empty("parallel", "No agent has variants", "Add `variants` to an agent in the config."));
    return page;
  }
  const specs = [
    { name: "agent", label: "Agent", options: agents.map(({ agent }) => [agent, agent]), initial: agents[0].agent },
    { name: "period", label: "Runs started in", options: PERIODS, initial: "7" },
    { name: "tenant", label: "Tenant", placeholder: "All tenants" },
  ];
  const chosen = filters(place, specs, load);
  const [summary, content] = [h("p.muted", { role: "status" }), h("div.stack", loading())];
  let loads = 0;

  const declared = (agent) => agents.find((each) => each.agent === agent)?.variants ?? {};

  async function read() {
    const { agent, period, tenant } = chosen.values();
    const since = new Date(Date.now() - (Number(period) || 7) * DAY_MS).toISOString();
    const rollout = await get("operator/rollouts/{agent}", { agent, tenant, since });
    const changed = lastChange(rollout);
    return period === "changed" && changed
      ? get("operator/rollouts/{agent}", { agent, tenant, since: changed })
      : rollout;
  }

  async function load() {
    const mine = ++loads;
    put(summary, "Reading…");
    try {
      const rollout = await read();
      if (mine !== loads) return;
      put(summary, `Runs started since ${moment(rollout.since)}, as read at ${clock(Date.now())}.`);
      put(content, comparisonView(rollout, declared(rollout.agent), caution(rollout, chosen.values().period)));
    } catch (error) {
      if (mine !== loads) return;
      put(summary);
      put(content, failed(error, load));
    }
  }

  /** The weights are read afresh, since someone else may have set them since the page was read. */
  async function changeWeights() {
    const { agent } = chosen.values();
    openWeightsForm(await get("operator/rollouts/{agent}", { agent, since: new Date().toISOString() }), load);
  }

  const tools = [action("button", {}, load, "Refresh"), action("button.primary", {}, changeWeights, "Change weights")];
  page.append(chosen.element, h("div.toolbar.variants-tools", summary, h("div.buttons", tools)), content);
  load();
  return page;
}

/** @param {Api["Rollout"]} rollout */
const lastChange = (rollout) =>
  rollout.variants
    .flatMap((each) => each.updated_at ?? [])
    .sort((one, other) => Date.parse(one) - Date.parse(other))
    .at(-1);

/** @param {Api["Rollout"]} rollout */
function caution(rollout, period) {
  const changed = lastChange(rollout);
  if (!changed) return period === "changed" && "The weights are still the config's, so this shows the last 7 days.";
  return (
    Date.parse(changed) > Date.parse(rollout.since) &&
    `The weights were set on ${moment(changed)}, within this period. So the columns may be from different days, ` +
      "with different traffic. To compare like with like, choose “Since the weights were last set”."
  );
}
