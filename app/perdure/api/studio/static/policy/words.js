// Gates, and the changes between two revisions, in words.
import { h } from "../lib/dom.js";
import { count, either } from "../lib/format.js";
import { asText, own } from "../lib/json.js";
import { exactText } from "../ui/values.js";
import { fromCel, isVariable, kindOf, labelOf, namesIn, TESTS } from "./conditions.js";
import { changedParts, equal, isLifted, listed, tiersOf, valueAt } from "./settings.js";

const SHOWN_KEYS = ["name", "when", "roles", "users", "quorum", "stage", "allow_self", "expires_in", "escalate"];
const UNITS = { d: "day", h: "hour", m: "minute", s: "second" };
const SECONDS = { d: 86_400, h: 3600, m: 60, s: 1 };

/** A duration of the API, which is seconds or a text like `3d`, as a number and its unit. */
export function splitDuration(given) {
  const [, amount, unit] = /^\s*([\d.]+)\s*([dhms])\s*$/i.exec(String(given)) ?? [];
  if (unit) return { amount: Number(amount), unit: unit.toLowerCase() };
  const seconds = Number(String(given));
  const [largest, size] = Object.entries(SECONDS).find(([, each]) => seconds % each === 0) ?? ["s", 1];
  return { amount: seconds / size, unit: largest };
}

function timeWords(given) {
  const { amount, unit } = splitDuration(given);
  return `${amount} ${UNITS[unit]}${amount === 1 ? "" : "s"}`;
}

const jsonLine = (value) => JSON.stringify(value);

function valueWords(value, vars) {
  if (isVariable(value)) {
    const [name] = namesIn(value);
    const now = vars && own(vars, name);
    return `the variable ${name}${vars ? ` (${now === undefined ? "not set" : jsonLine(now)})` : ""}`;
  }
  if (kindOf(value) === "text") return `“${JSON.parse(value)}”`;
  if (kindOf(value) === "switch") return value === "true" ? "yes" : "no";
  return value.replace(/\d{4,}/, (digits, at) => (value[at - 1] === "." ? digits : count(BigInt(digits))));
}

/** With `vars`, a variable is shown with its value. */
export function whenWords(when, vars) {
  if (String(when).startsWith("python:")) return "When the operator's code says so";
  const condition = fromCel(when);
  if (!condition) return ["When ", h("code", exactText(String(when)))];
  const each = condition.comparisons.map(
    ({ subject, test, values }) =>
      `${labelOf(subject)} ${TESTS[test].words} ${values.map((value) => valueWords(value, vars)).join(", ")}`,
  );
  return exactText(each.length ? `When ${each.join(condition.any ? " or " : " and ")}` : "On every call");
}

function peopleWords({ roles, users }, quorum = 1) {
  const [someRoles, someUsers] = [listed(roles).map(String), listed(users).map(String)];
  const withRole = `with the role ${either(someRoles)}`;
  if (quorum === 1) {
    const who = [...someUsers, ...(someRoles.length ? [`someone ${withRole}`] : [])];
    return who.length ? either(who) : "an approver";
  }
  if (!someUsers.length) return someRoles.length ? `${quorum} people ${withRole}` : `${quorum} approvers`;
  return `${quorum} of ${[...someUsers, ...(someRoles.length ? [`people ${withRole}`] : [])].join(", ")}`;
}

/** @param {Partial<Api["Gate"]>} gate */
function termsOf(gate) {
  const escalations = listed(gate.escalate);
  const decisions = gate.decisions && new Set([...listed(gate.decisions), "reject"]);
  const others = Object.keys(gate).filter((key) => !SHOWN_KEYS.includes(key) && key !== "decisions");
  return [
    barsRequester(gate) && "Whoever asked can't approve.",
    gate.expires_in && `The call is rejected after ${timeWords(gate.expires_in)} with no decision.`,
    ...escalations.map((step) => `After ${timeWords(step.after)}, ${peopleWords(step)} may decide too.`),
    decisions?.size < 4 && `Approvers may only ${either([...decisions])}.`,
    ...others.map((key) => `${key}: ${jsonLine(gate[key])}.`),
  ].filter(Boolean);
}

/** @param {Partial<Api["Gate"]>} gate */
export const barsRequester = (gate) => /^(false|no?|off|f|0(\.0)?)$/i.test(String(gate.allow_self));

/** A tenant's gates are kept as they were written, so a number may be text. */
export const stageOf = (gate) => Number(String(gate.stage ?? 1));
export const quorumOf = (gate) => Number(String(gate.quorum ?? 1));

export function gateView(gate, { vars = null, tag = null, showsStage = false } = {}) {
  const stage = (showsStage || stageOf(gate) > 1) && `Stage ${stageOf(gate)}`;
  const terms = termsOf(gate);
  return h(
    "div.gate-words",
    (gate.name || stage || tag) &&
      h(
        "p.tags",
        gate.name ? h("strong", exactText(String(gate.name))) : null,
        [stage, tag].map((each) => each && h("span.tag", each)),
      ),
    h("p", whenWords(gate.when, vars), ", ", exactText(peopleWords(gate, quorumOf(gate))), " must approve."),
    terms.length > 0 && h("p.hint", exactText(terms.join(" "))),
  );
}

/** @param {import("./settings.js").Part} part */
export const partWords = ({ key, name }) =>
  ({ approvals: `the tiers of ${name}`, vars: `the variable ${name}` })[key] ?? `the ${key}`;

const change = (title, ...content) => h("li", h("p", h("strong", exactText(title))), content);
const side = (label, content) => h("div.change-side", h("span.hint", label), content);
const fromTo = (before, after) => [side("Before", before), side("After", after)];

function ruleChanges(tool, before, after) {
  const [gone, added] = [[], [...tiersOf(after)]];
  for (const tier of tiersOf(before)) {
    const index = added.findIndex((each) => equal(each, tier));
    if (index < 0) gone.push(tier);
    else added.splice(index, 1);
  }
  // A tier that kept its name or its people, or the only one that differs, is shown as changed and not as replaced.
  const isAlike = (one, other) => (one.name ? one.name === other.name : peopleWords(one) === peopleWords(other));
  const isOnlyPair = gone.length === 1 && added.length === 1;
  const changes = gone.map((tier) => {
    const index = added.findIndex((each) => isOnlyPair || isAlike(tier, each));
    if (index < 0) return change(`Removed a tier of ${tool}`, gateView(tier));
    return change(`Changed a tier of ${tool}`, fromTo(gateView(tier), gateView(added.splice(index, 1)[0])));
  });
  changes.push(...added.map((tier) => change(`Added a tier to ${tool}`, gateView(tier))));
  if (isLifted(before) !== isLifted(after))
    changes.push(change(`${tool} is ${isLifted(after) ? "now" : "no longer"} exempt from the tiers of its plugin`));
  return changes.length ? changes : [change(`Rewrote the tiers of ${tool}, which ask the same as before`)];
}

function partChanges(part, before, after) {
  if (part.key === "approvals") return ruleChanges(part.name, before, after);
  const isUnset = (value) => value === undefined || (value === null && part.key !== "vars");
  const shown = (value) => h("p.kept-lines", exactText(part.key === "vars" ? jsonLine(value) : asText(value)));
  if (isUnset(before)) return change(`Set ${partWords(part)}`, shown(after));
  if (isUnset(after)) return change(`Cleared ${partWords(part)}`, side("Before", shown(before)));
  return change(`Changed ${partWords(part)}`, fromTo(shown(before), shown(after)));
}

export function changesView(before, after) {
  const parts = changedParts(before, after);
  const changes = parts.map((part) => partChanges(part, valueAt(before, part), valueAt(after, part)));
  return parts.length ? h("ul.policy-changes", changes) : h("p.muted", "Nothing differs.");
}
