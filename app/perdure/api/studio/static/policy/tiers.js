// A card for each tool that has gates: the tenant's tiers, and the gates from elsewhere that also apply.
import { h, uniqueId } from "../lib/dom.js";
import { either, plural } from "../lib/format.js";
import { may } from "../lib/identity.js";
import { own } from "../lib/json.js";
import { field, select } from "../ui/controls.js";
import { notice } from "../ui/states.js";
import { fromCel, labelOf } from "./conditions.js";
import { isLifted, listed, tiersOf } from "./settings.js";
import { openTierForm } from "./tier-form.js";
import { openTrial } from "./trial.js";
import { gateView, quorumOf, stageOf } from "./words.js";

/**
 * `keys` are the usable keys that may decide, or null if they can't be listed. `change` sets a part of the draft.
 * @typedef {{ draft: import("./draft.js").Draft, options: Api["SettingsOptions"], keys: { name: string, roles: string[] }[] | null, change: (part: object, value: unknown, focus?: string) => void }} Editor
 */

/** @param {Editor} editor */
export function tiersView(editor) {
  const { draft, options } = editor;
  const rules = { ...draft.base.approvals, ...draft.settings.approvals };
  const toolOf = (rule) => options.tools.find((tool) => ruleOf(tool, options) === rule);
  const gated = options.tools.filter((tool) => tool.gates.length || tool.prohibited || pluginRuleOf(tool, editor));
  const shown = new Set([...Object.keys(rules), ...gated.map((tool) => ruleOf(tool, options))]);
  const others = options.tools.filter((tool) => !shown.has(ruleOf(tool, options)));
  return [
    [...shown].sort().map((rule) => ruleCard(editor, rule, toolOf(rule))),
    others.length > 0 && otherTools(editor, others, shown.size > 0),
    !options.tools.length && h("p.muted", `${options.agent} has no tools to approve.`),
  ];
}

/**
 * The key under `approvals` that holds this tool's tiers. The tenant may have written the tool's id there.
 * @param {Api["SettingsTool"]} tool
 * @param {Api["SettingsOptions"]} options
 */
function ruleOf(tool, options) {
  const aliases = Object.entries(options.covered).filter(([, tools]) => tools.length === 1 && tools[0] === tool.name);
  return Object.hasOwn(options.covered, tool.name) ? tool.name : (aliases[0]?.[0] ?? tool.name);
}

/** @type {(tool: Api["SettingsTool"], editor: Editor) => string | undefined} */
const pluginRuleOf = (tool, { draft, options }) =>
  Object.keys(draft.settings.approvals).find((rule) => {
    const tools = own(options.covered, rule) ?? [];
    return tools.length > 1 && tools.includes(tool.name);
  });

/**
 * @param {Editor} editor
 * @param {Api["SettingsTool"] | undefined} tool
 */
function ruleEditor(editor, rule, tool) {
  const { draft, options, keys } = editor;
  const written = own(draft.settings.approvals, rule);
  const plugin = written === undefined && tool && pluginRuleOf(tool, editor);
  // A tool's own rule replaces its plugin's, so it starts as a copy of that.
  const tiers = tiersOf(plugin ? draft.settings.approvals[plugin] : written);
  const fixed = (tool?.gates ?? []).map(({ gate }) => gate);
  const context = {
    agent: options.agent,
    tool: rule,
    schema: tool?.parameters ?? {},
    vars: { ...options.vars, ...draft.settings.vars },
    lastStage: Math.max(1, ...[...tiers, ...fixed].map(stageOf)),
    roles: [...new Set(keys?.flatMap((key) => key.roles))].sort(),
  };
  const set = (changed, focus) =>
    editor.change({ key: "approvals", name: rule }, changed.length ? changed : undefined, `${rule}:${focus}`);
  return {
    tiers,
    plugin,
    context,
    add: () => openTierForm(context, null, (tier) => set([...tiers, tier], "add")),
    edit: (index) => openTierForm(context, tiers[index], (tier) => set(tiers.with(index, tier), index)),
    remove: (index) => set(tiers.toSpliced(index, 1), "add"),
  };
}

/**
 * @param {Editor} editor
 * @param {Api["SettingsTool"] | undefined} tool
 */
function ruleCard(editor, rule, tool) {
  const { draft, options } = editor;
  const { tiers, plugin, context, add, edit, remove } = ruleEditor(editor, rule, tool);
  const [id, showsStage, covered] = [uniqueId(), context.lastStage > 1, own(options.covered, rule)];
  const small = (text, label, onclick, focus) =>
    h("button.small", { "aria-label": label, onclick, "data-focus": `${rule}:${focus}` }, text);

  const ownRow = (tier, index) => {
    const what = `tier ${index + 1} of ${rule}`;
    const buttons = [
      small("Edit", `Edit ${what}`, () => edit(index), index),
      small("Remove", `Remove ${what}`, () => remove(index), "remove"),
    ];
    return h(
      "li.item.wrapping",
      h(
        "div",
        gateView(tier, { vars: context.vars, showsStage, tag: plugin && `From your tiers of ${plugin}` }),
        shortage(tier, editor.keys),
      ),
      may("manage") && !plugin && h("div.buttons", buttons),
    );
  };
  /** @param {Api["OtherGate"]} other */
  const fixedRow = ({ gate, agent, set_by }) => {
    const where = agent === options.agent ? "" : `, on ${agent}`;
    const tag = set_by === "operator" ? `Set by the operator${where}` : `Your tier${where}`;
    const vars = agent === options.agent ? context.vars : undefined;
    return h("li.item.fixed-gate", h("div", gateView(gate, { vars, showsStage, tag })));
  };

  const notes = [
    tool?.prohibited && "The operator forbids this tool, so its calls are refused whatever its tiers.",
    isLifted(own(draft.settings.approvals, rule)) && "It is exempt from your tiers for its plugin.",
    !tiers.length && !tool?.gates.length && !tool?.prohibited && "Its calls need no approval.",
    covered?.length === 0 && "The agent has no such tool now. Remove these tiers before you save another change.",
  ].filter(Boolean);
  const about =
    rule === tool?.name ? tool.description.split("\n")[0] : covered?.length > 0 && coverage(editor, covered);
  return h(
    "section.card.flush",
    { "aria-labelledby": id },
    h(
      "header.item.wrapping",
      h("div", h("h3", { id }, rule), about && h("p.muted.brief", about)),
      may("manage") &&
        h(
          "div.buttons",
          tool && small("Try a call", `Try a call of ${rule}`, () => openTrial(draft, tool), "try"),
          small("Add a tier", `Add a tier to ${rule}`, add, "add"),
        ),
    ),
    h(
      "ul.rows",
      tiers.map(ownRow),
      gaps(tiers),
      tool?.gates.map(fixedRow),
      notes.map((note) => h("li.item", h("p.hint", note))),
      tool?.also_started_as.map((agent) => h("li.item", directStart(agent, tiers.length > 0))),
    ),
  );
}

/**
 * A plugin's rule does not reach a tool that has a rule of its own.
 * @param {Editor} editor
 */
function coverage({ draft, options }, covered) {
  const apart = options.tools
    .filter((tool) => covered.includes(tool.name) && Object.hasOwn(draft.settings.approvals, ruleOf(tool, options)))
    .map((tool) => tool.name);
  const reached = covered.filter((name) => !apart.includes(name));
  const exception = apart.length ? ` Not for ${apart.join(", ")}, whose own tiers replace these.` : "";
  return `${reached.length ? `For ${reached.join(", ")}.` : ""}${exception}`;
}

/** "Under 500" and "over 500" look as if they met, and leave out 500. */
function gaps(tiers) {
  const comparisons = tiers.flatMap((tier) => fromCel(tier.when)?.comparisons ?? []);
  const bounds = (...tests) =>
    comparisons
      .filter(({ test }) => tests.includes(test))
      .map(({ subject, values }) => ({ subject, value: values[0] }));
  const isAmong = (list, { subject, value }) =>
    list.some((each) => each.subject === subject && (each.value === value || Number(each.value) === Number(value)));
  const open = bounds("under").filter(
    (bound) => isAmong(bounds("over"), bound) && !isAmong(bounds("least", "most", "is"), bound),
  );
  const words = ({ subject, value }) =>
    `A call whose ${labelOf(subject)} is exactly ${value} is neither under nor over it. To cover it, use “is at most” or “is at least”.`;
  return [...new Set(open.map(words))].map((text) => h("li.item", notice("warning", text)));
}

function directStart(agent, hasTiers) {
  const words = [
    `The agent ${agent} can also be started directly, and such a run meets none of the tiers that you add here. `,
    h("a", { href: `#/policy/rules?${new URLSearchParams({ agent })}` }, `Put them on ${agent}`),
    " to cover both ways.",
  ];
  return hasTiers ? notice("warning", words) : h("p.hint", words);
}

/** A mistyped role would leave calls waiting for nobody. People may also vote by a token, so this only warns. */
function shortage(tier, keys) {
  const [roles, users] = [listed(tier.roles), listed(tier.users)];
  if (!keys || !(roles.length || users.length)) return null;
  const fits = (key) => users.includes(key.name) || key.roles.some((role) => roles.includes(role));
  const people = new Set(keys.filter(fits).map((key) => key.name)).size;
  if (people >= quorumOf(tier)) return null;
  return notice(
    "warning",
    people ? `Only ${plural(people, "key holder")} can approve this. ` : "No key holder can approve this. ",
    "Unless your people sign in another way, ",
    h("a", { href: "#/manage/keys" }, "make them keys"),
    roles.length ? ` with the roles approver and ${either(roles.map(String))}.` : " with the role approver.",
  );
}

/** @param {Editor} editor */
function otherTools(editor, tools, areOthers) {
  const title = `${areOthers ? "Other tools" : "Tools"}, which have no tiers`;
  if (!may("manage")) return h("p.muted", `${title}: ${tools.map((tool) => tool.name).join(", ")}.`);
  const choice = select(tools.map(({ name }) => [name, name]));
  const add = () => {
    const tool = tools[choice.selectedIndex];
    ruleEditor(editor, tool.name, tool).add();
  };
  return h("div.card.other-tools", field(title, choice), h("button", { onclick: add }, "Add a tier"));
}
