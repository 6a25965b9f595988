// A tenant's settings for an agent, as plain JSON. The screens change only the keys that a person has touched.
import { send } from "../lib/api.js";
import { isObject, LargeNumber, own } from "../lib/json.js";

/**
 * A part is what two people can change independently: one tool's rule, one variable, the instructions or the model.
 * @typedef {Pick<Api["AgentSettings"], "approvals" | "vars" | "instructions" | "model">} Settings
 * @typedef {{ key: string, name?: string }} Part
 */

/** @type {Settings} */
export const NO_SETTINGS = { approvals: {}, vars: {}, instructions: null, model: null };

/** It keeps 2.0 apart from 2, as CEL does. */
export const parseExactly = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context?.source && context.source !== String(value)
      ? new LargeNumber(value, context.source)
      : value,
  );

const read = async (route, params) => parseExactly(await (await send("GET", route, { params })).text());

/** @returns {Promise<Api["AgentSettings"]>} */
export const readSettings = (name) => read("agents/{name}/settings", { name });

/** @returns {Promise<Api["AgentSettings"] | undefined>} Undefined if retention has deleted it. */
export async function readRevision(name, revision) {
  /** @type {ListPage} */
  let page = null;
  do {
    page = await read("agents/{name}/settings/revisions", { name, cursor: page?.next_cursor });
  } while (page.next_cursor && page.data.at(-1).revision > revision);
  return page.data.find((each) => each.revision === revision);
}

/** @returns {Settings} */
export const editable = ({ approvals, vars, instructions, model }) => ({ approvals, vars, instructions, model });

export const isLifted = (rule) => typeof rule !== "object" && /^\s*(false|no|off)\s*$/i.test(rule);

/** A rule's gates as a list of objects. A rule may also be one gate, or a word for yes or no. */
export const tiersOf = (rule) =>
  rule == null || isLifted(rule) ? [] : [rule].flat().map((gate) => (isObject(gate) ? gate : {}));

export const listed = (names) => [names ?? []].flat();

/** Whether two values are equal, in whatever order their keys are. */
export function equal(one, other) {
  const sorted = (_, value) =>
    isObject(value) && Object.getPrototypeOf(value) ? Object.fromEntries(Object.entries(value).sort(byName)) : value;
  return JSON.stringify(one, sorted) === JSON.stringify(other, sorted);
}

const byName = (one, other) => (one[0] < other[0] ? -1 : 1);

/** @type {(settings: Settings, part: Part) => any} */
export const valueAt = (settings, { key, name }) => (name === undefined ? settings[key] : own(settings[key], name));

/**
 * A value of undefined removes the part.
 * @type {(settings: Settings, part: Part, value: unknown) => Settings}
 */
export function withPart(settings, { key, name }, value) {
  if (name === undefined) return { ...settings, [key]: value ?? null };
  const members = Object.entries({ ...settings[key], [name]: value }).filter(([, each]) => each !== undefined);
  return { ...settings, [key]: Object.fromEntries(members) };
}

/** @returns {Part[]} */
export function changedParts(before, after) {
  const named = (key) => Object.keys({ ...before[key], ...after[key] }).map((name) => ({ key, name }));
  const parts = [...named("approvals"), ...named("vars"), { key: "instructions" }, { key: "model" }];
  return parts.filter((part) => !equal(valueAt(before, part), valueAt(after, part)));
}
