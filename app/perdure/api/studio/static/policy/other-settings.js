// The settings besides the tiers: variables, instructions and the model.
import { h } from "../lib/dom.js";
import { may } from "../lib/identity.js";
import { LargeNumber, own } from "../lib/json.js";
import { field, form, select } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { exactText } from "../ui/values.js";
import { numberLiteral } from "./conditions.js";
import { checkedValue } from "./fields.js";
import { parseExactly } from "./settings.js";

const KINDS = { number: "A number", text: "Text", json: "JSON, such as true or a list" };

/** @param {import("./tiers.js").Editor} editor */
export function variablesView(editor) {
  const { draft, options } = editor;
  const values = { ...options.vars, ...draft.settings.vars };

  function row(name) {
    const [isOwn, usual] = [Object.hasOwn(draft.settings.vars, name), own(options.vars, name)];
    const small = (text, onclick) =>
      h("button.small", { "aria-label": `${text} the variable ${name}`, "data-focus": `var:${name}`, onclick }, text);
    const clear = () => editor.change({ key: "vars", name }, undefined, "variables");
    return h(
      "li.item.wrapping",
      h(
        "div",
        h("p", h("strong", exactText(name)), " ", h("code", exactText(JSON.stringify(values[name])))),
        usual !== undefined && h("p.hint", `The operator's default${isOwn ? ` is ${JSON.stringify(usual)}` : ""}.`),
      ),
      may("manage") &&
        h(
          "div.buttons",
          small("Edit", () => openVariableForm(editor, values, name)),
          isOwn && small(usual === undefined ? "Remove" : "Reset", clear),
        ),
    );
  }

  const add = () => openVariableForm(editor, values);
  return h(
    "section.card.flush",
    h(
      "header.item.wrapping",
      h("div", h("h3", "Variables"), h("p.muted", "Tiers and tools can read these. So can the operator's gates.")),
      may("manage") && h("button.small", { onclick: add, "data-focus": "variables" }, "Add a variable"),
    ),
    h("ul.rows", Object.keys(values).sort().map(row)),
  );
}

function openVariableForm(editor, values, given) {
  const old = given === undefined ? undefined : values[given];
  const isNumber = old === undefined || typeof old === "number" || old instanceof LargeNumber;
  const name = h("input", { value: given, required: true, readonly: given !== undefined, autocapitalize: "none" });
  const kind = select(Object.entries(KINDS), isNumber ? "number" : typeof old === "string" ? "text" : "json");
  const value = h("textarea.code", { rows: 2 }, typeof old === "string" ? old : JSON.stringify(old, null, 2));
  const convert = (text) => {
    if (kind.value !== "json") return kind.value === "text" ? text : parseExactly(numberLiteral(text));
    try {
      return parseExactly(text);
    } catch (error) {
      throw new Error(`This is not JSON. ${error.message}`);
    }
  };
  const submit = () => {
    const chosen = checkedValue(name, (text) => {
      if (given === undefined && Object.hasOwn(values, text.trim())) throw new Error("That variable exists. Edit it.");
      return given ?? text.trim();
    });
    const converted = checkedValue(value, convert);
    dialog.close();
    editor.change({ key: "vars", name: chosen }, converted, `var:${chosen}`);
  };
  const dialog = openDialog(
    given === undefined ? "New variable" : "Edit a variable",
    form({ submit }, field("Name", name), field("Kind", kind), field("Value", value), h("button.primary", "Done")),
  );
  (given === undefined ? name : value).focus();
}

/**
 * `typed` sets a part without drawing this view again.
 * @param {import("./tiers.js").Editor} editor
 */
export function modelView({ draft, options }, typed) {
  const { instructions, model } = draft.settings;
  const disabled = !may("manage");
  const text = h("textarea", { rows: 4, readonly: disabled, "data-focus": "instructions" }, instructions ?? "");
  text.oninput = () => typed({ key: "instructions" }, text.value.trim() ? text.value : null);
  const isOffered = !model || model === options.model || options.models.includes(model);
  const names = [...new Set([...options.models, ...(model ? [model] : [])])];
  const label = (name) => (name === model && !isOffered ? `${name} (no longer offered)` : name);
  const choices = [["", `The operator's choice (${options.model})`], ...names.map((name) => [name, label(name)])];
  const choice = select(choices, model ?? "", { disabled, "data-focus": "model" });
  choice.onchange = () => typed({ key: "model" }, choice.value || null);
  const fields = [
    (options.takes_instructions || instructions) &&
      field("Instructions", text, "They follow the operator's prompt, in new runs."),
    names.length > 0 && field("Model", choice, "For new runs."),
  ].filter(Boolean);
  return fields.length > 0 && h("section.card.stack", fields);
}
