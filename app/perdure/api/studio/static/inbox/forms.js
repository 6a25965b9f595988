// What opens in a card for anything that takes more than a tap.
import { h } from "../lib/dom.js";
import { me } from "../lib/identity.js";
import { parse } from "../lib/json.js";
import { field, form } from "../ui/controls.js";
import { editFields } from "./edit.js";
import { directory, personField } from "./people.js";
import { schemaForm } from "./schema-form.js";

const MOST_CHARS = 4000;

/**
 * @typedef {object} CardForm
 * @property {HTMLElement} element
 * @property {boolean} needsSay It can be sent only while the person may vote on the arguments that they see.
 * @property {(approval: Api["Approval"]) => void} [takeIn] It is called when the card shows newer arguments.
 */

/** `send` gets the body, and `close` goes back to the buttons. */
function cardForm({ content, verb, body, tone = "primary" }, send, close) {
  const buttons = h(
    "div.buttons",
    { "data-decides": true, role: "group" },
    h(`button.${tone}`, verb),
    h("button", { type: "button", onclick: close }, "Go back"),
  );
  return form({ class: "deciding", submit: () => send(body()) }, content, buttons);
}

/**
 * @param {Api["Choice"]} choice
 * @param {Api["Approval"]} approval
 * @returns {CardForm}
 */
export function decisionForm(choice, approval, send, close) {
  const edit = choice.decision === "edit" ? editFields(approval) : null;
  const parts = edit ?? { reject, respond, approve }[choice.decision](choice, approval);
  const confirming = choice.needs_confirming ? { verb: `Confirm: ${choice.label}` } : {};
  return { element: cardForm({ ...parts, ...confirming }, send, close), needsSay: true, takeIn: edit?.takeIn };
}

/** @param {Api["Choice"]} choice */
function reject({ label, help }) {
  const reason = h("textarea", { rows: 2 });
  return {
    content: field("Reason (optional)", reason, help),
    verb: label,
    tone: "danger",
    body: () => (reason.value.trim() ? { message: reason.value } : {}),
  };
}

/**
 * @param {Api["Choice"]} choice
 * @param {Api["Approval"]} approval
 */
function respond({ help }, { kind, tool, parameters }) {
  if (kind === "input" && parameters && !(parameters.type === "string" && !parameters.enum)) return typed(parameters);
  const answer = h("textarea", { rows: 3, required: true });
  const asJson = h("input", { type: "checkbox" });
  const label = kind === "unknown_outcome" ? "What you found, such as a reference number" : "Your response";
  return {
    content: [field(label, answer, help), kind === "input" && !tool && h("label.check", asJson, "Send it as JSON")],
    verb: "Send response",
    body: () => ({ message: asJson.checked ? parse(answer.value) : answer.value }),
  };
}

/** An answer that must fit a schema has a field for each of its parts. */
function typed(schema) {
  const whole = schema.properties ? schema : { properties: { answer: schema }, required: ["answer"] };
  const fields = schemaForm(whole, {}, schema);
  const body = () => {
    const given = fields.read();
    const missing = (whole.required ?? []).filter((name) => !Object.hasOwn(given, name));
    if (missing.length) throw new Error(`Fill in ${missing.join(" and ")}.`);
    return { message: schema.properties ? given : given.answer };
  };
  return { content: fields.elements, verb: "Send response", body };
}

/**
 * An approval has a form only where a slip could pay twice.
 * @param {Api["Choice"]} choice
 */
function approve({ help }) {
  const checked = h("label.check", h("input", { type: "checkbox", required: true }), "I have checked");
  return { content: [h("p", help), checked], tone: "danger", body: () => ({}) };
}

/** @returns {CardForm} */
export function commentForm(send, close) {
  const text = h("textarea", { rows: 2, required: true, maxlength: MOST_CHARS });
  const content = field("Your comment", text, "Everyone who can see this request sees it. The agent does not.");
  const parts = { content, verb: "Add comment", body: () => ({ text: text.value }) };
  return { element: cardForm(parts, send, close), needsSay: false };
}

/** @returns {Promise<CardForm>} */
export async function reassignForm(send, close) {
  const to = personField("Reassign to", await directory());
  const reason = h("input", { autocomplete: "off", maxlength: MOST_CHARS });
  const content = [
    to.element,
    field("Reason (optional)", reason),
    h("p.hint", `They vote in place of ${me.name}. You can't decide this again unless they hand it back.`),
  ];
  const body = () => ({ to: to.read(), reason: reason.value.trim() || null });
  return { element: cardForm({ content, verb: "Reassign", body }, send, close), needsSay: true };
}
