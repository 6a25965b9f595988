// The usual conditions of a gate, written as CEL and read back. Whatever a person types becomes a literal.

import { resolved } from "../inbox/schema-form.js";
import { isObject, own } from "../lib/json.js";

/**
 * `subject` is the CEL that reads a value. Each of `values` is a CEL literal, or a variable such as `vars.limit`.
 * @typedef {{ subject: string, test: string, values: string[] }} Comparison
 * @typedef {{ comparisons: Comparison[], any: boolean }} Condition
 * @typedef {{ cel: string, label: string, kind: string, choices?: string[] }} Subject
 */

/** In `cel`, S stands for the subject and V for the values. */
export const TESTS = {
  over: { words: "is over", cel: "S > V", kinds: ["number"] },
  least: { words: "is at least", cel: "S >= V", kinds: ["number"] },
  under: { words: "is under", cel: "S < V", kinds: ["number"] },
  most: { words: "is at most", cel: "S <= V", kinds: ["number"] },
  is: { words: "is", cel: "S == V", kinds: ["number", "text", "switch"] },
  not: { words: "is not", cel: "S != V", kinds: ["number", "text"] },
  among: { words: "is one of", cel: "S in [V]", kinds: ["text"], many: true },
  outside: { words: "is none of", cel: "!(S in [V])", kinds: ["text"], many: true },
  contains: { words: "contains", cel: "S.contains(V)", kinds: ["text"] },
  starts: { words: "starts with", cel: "S.startsWith(V)", kinds: ["text"] },
  ends: { words: "ends with", cel: "S.endsWith(V)", kinds: ["text"] },
  ends_otherwise: { words: "does not end with", cel: "!S.endsWith(V)", kinds: ["text"] },
};

const TEXT = String.raw`"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-fA-F]{4})*"`;
const MEMBER = String.raw`\.[A-Za-z_]\w*(?![\w(])|\[${TEXT}\]`;
const PATH = `(?:args|metadata)(?:${MEMBER})+`;
const SUBJECT = String.raw`${PATH}|double\(${PATH}\)|user_id|app_id`;
const VALUE = String.raw`${TEXT}|-?\d+(?:\.\d+)?|true|false|vars(?:${MEMBER})`;
const KEYWORDS = ["in", "true", "false", "null"];
const KINDS = { number: "number", integer: "number", string: "text", boolean: "switch" };
const MAX_DEPTH = 3;
const OF_THE_RUN = [
  { cel: "user_id", label: "the run's user", kind: "text" },
  { cel: "app_id", label: "the run's app", kind: "text" },
];

const PATTERNS = Object.entries(TESTS).map(([test, { cel, many }]) => {
  const parts = { S: `(${SUBJECT})`, V: many ? `((?:${VALUE})(?:, *(?:${VALUE}))*)` : `(${VALUE})`, " ": " +" };
  const source = cel.replace(/[SV ().[\]]/g, (each) => parts[each] ?? `\\${each}`);
  return { test, pattern: new RegExp(String.raw`^${source}(?: *(&&|\|\|) *(?=.)|$)`) };
});

/** JSON's escapes are all CEL's too. */
export const quoted = (text) => JSON.stringify(text.toWellFormed());
export const member = (name) =>
  /^[A-Za-z_]\w*$/.test(name) && !KEYWORDS.includes(name) ? `.${name}` : `[${quoted(name)}]`;
export const kindOf = (value) => (value[0] === '"' ? "text" : /^(true|false)$/.test(value) ? "switch" : "number");
export const isVariable = (value) => value.startsWith("vars");

export const namesIn = (path) =>
  [...path.matchAll(new RegExp(MEMBER, "g"))].map(([each]) =>
    each[0] === "." ? each.slice(1) : JSON.parse(each.slice(1, -1)),
  );

export function labelOf(subject) {
  const ofRun = OF_THE_RUN.find(({ cel }) => cel === subject);
  return ofRun?.label ?? `${/^(double\()?metadata/.test(subject) ? "the run's " : ""}${namesIn(subject).join(".")}`;
}

/** @param {Condition} condition */
export const toCel = ({ comparisons, any }) =>
  comparisons
    .map(({ subject, test, values }) =>
      TESTS[test].cel.replace(/[SV]/g, (each) => (each === "S" ? subject : values.join(", "))),
    )
    .join(any ? " || " : " && ");

/** @returns {Condition | null} Null for CEL that the form can't show in full. */
export function fromCel(cel) {
  const comparisons = [];
  const joins = new Set();
  for (let rest = String(cel ?? "").trim(); rest; ) {
    const found = PATTERNS.map(({ test, pattern }) => ({ test, match: pattern.exec(rest) })).find(({ match }) => match);
    if (!found) return null;
    const [whole, subject, values, join] = found.match;
    comparisons.push({ subject, test: found.test, values: values.match(new RegExp(VALUE, "g")) });
    if (join) joins.add(join);
    rest = rest.slice(whole.length);
  }
  return joins.size > 1 ? null : { comparisons, any: joins.has("||") };
}

/** @returns {Subject[]} What a condition on this tool can test. Numbers come first, since most tiers are amounts. */
export function subjectsOf(schema) {
  const found = [...parameters(schema, schema, "args", 1)];
  const isNumber = ({ kind }) => kind === "number";
  const isAmount = (each) => isNumber(each) && /amount|total|price|cost|sum/i.test(each.label);
  return [...new Set([...found.filter(isAmount), ...found.filter(isNumber), ...found, ...OF_THE_RUN])];
}

function* parameters(schema, root, path, depth) {
  for (const [name, given] of Object.entries(isObject(schema?.properties) ? schema.properties : {})) {
    const property = resolved(given, root);
    const cel = path + member(name);
    const types = (property.anyOf ?? []).map((option) => option.type);
    const choices = property.enum?.every((each) => typeof each === "string") ? property.enum : undefined;
    const kind = choices ? "text" : own(KINDS, property.type);
    if (kind) yield { cel, label: labelOf(cel), kind, choices };
    // A decimal reaches a gate as text, to keep its digits.
    else if (types.includes("number")) yield { cel: `double(${cel})`, label: labelOf(cel), kind: "number" };
    else if (depth < MAX_DEPTH) yield* parameters(property, root, cel, depth + 1);
  }
}

/** The literal for a number that a person typed. It throws if the text is not one, or could be either of two. */
export function numberLiteral(typed) {
  const text = typed.trim().replace(/(?<=\d)\s(?=\d{3})/g, "");
  if (/^-?[\d.]*,[\d.,]+$/.test(text))
    throw new Error(`Write ${text} with no comma, like 5000 or 5000.5. A comma differs from one country to the next.`);
  const [, sign, whole, fraction = ""] = /^\+?(-?)(?=\.?\d)(\d*)(\.\d+)?$/.exec(text) ?? [];
  if (whole === undefined) throw new Error("Write a number like 500 or 499.99, with no units.");
  return `${sign}${BigInt(whole)}${fraction}`;
}
