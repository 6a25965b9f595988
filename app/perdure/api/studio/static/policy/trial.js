// Tries a made-up call against the saved policy and the unsaved one. The server decides, and nothing runs.
import { resolved, schemaForm } from "../inbox/schema-form.js";
import { post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { isObject, own } from "../lib/json.js";
import { field, form } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { labelled } from "../ui/values.js";
import { checkedValue } from "./fields.js";
import { equal, parseExactly } from "./settings.js";
import { gateView, stageOf } from "./words.js";

const MAX_DEPTH = 3;

/**
 * @param {import("./draft.js").Draft} draft
 * @param {Api["SettingsTool"]} tool
 */
export function openTrial(draft, tool) {
  const call = schemaForm(tool.parameters, example(tool.parameters, tool.parameters, 1));
  const [user, app, metadata] = [h("input"), h("input"), h("textarea.code", { rows: 2, spellcheck: "false" })];
  const results = h("div.trial-results", { role: "status" });
  let edits = 0;

  async function submit() {
    const [asked, params] = [++edits, { name: draft.saved.agent }];
    put(results);
    const request = {
      tool: tool.name,
      arguments: call.read(),
      user_id: user.value.trim() || null,
      app_id: app.value.trim() || null,
      metadata: checkedValue(metadata, jsonObject),
    };
    const test = (settings) => post("agents/{name}/settings/test", { ...request, settings }, { params });
    const [saved, unsaved] = await Promise.all([test(), draft.isChanged && test(draft.settings)]);
    if (asked !== edits) return;
    put(
      results,
      unsaved && labelled("With your unsaved changes", outcome(unsaved, tool)),
      labelled("With the saved policy", outcome(saved, tool)),
    );
    results.scrollIntoView({ block: "nearest" });
  }

  // An answer must never stand beside other values than those that it is for.
  const oninput = () => {
    edits++;
    put(results);
  };
  const dialog = openDialog(
    `Try a call of ${tool.name}`,
    form(
      { submit, oninput },
      h("p.muted", "Nothing runs. The operator's guards are not asked, and they can still stop a real call."),
      call.elements,
      h(
        "details",
        h("summary", "The run's user, app and metadata"),
        h("div.stack", field("User", user), field("App", app), field("Metadata, as JSON", metadata)),
      ),
      h("div", h("button.primary", "Try")),
    ),
    results,
  );
  dialog.classList.add("policy-dialog");
  (dialog.querySelector("input[inputmode]") ?? dialog.querySelector("input, select, textarea")).focus();
}

function jsonObject(text) {
  try {
    const value = parseExactly(text.trim() || "{}");
    if (isObject(value)) return value;
  } catch {}
  throw new Error('Write the metadata like {"region": "EU"}.');
}

/** Values for the required parameters, so that a person fills in only those that their tiers read. */
function example(schema, root, depth) {
  const sample = (property) =>
    property.enum?.[0] ??
    (property.properties && depth < MAX_DEPTH ? example(property, root, depth + 1) : undefined) ??
    own({ string: "example", integer: 1, number: 1, boolean: false, array: [], object: {} }, property.type);
  const values = (schema.required ?? []).map((name) => [name, sample(resolved(own(schema.properties, name), root))]);
  return Object.fromEntries(values.filter(([, value]) => value !== undefined));
}

/**
 * @param {Api["SettingsTest"]} test
 * @param {Api["SettingsTool"]} tool
 */
function outcome({ gates, prohibited }, tool) {
  if (prohibited) return h("p", h("strong", "Refused."), " The operator forbids this tool.");
  if (!gates.length) return h("p", h("strong", "No approval is needed."));
  const showsStage = gates.some((gate) => stageOf(gate) > 1);
  const isOperators = (gate) => tool.gates.some((other) => other.set_by === "operator" && equal(other.gate, gate));
  const row = (gate) => h("li", gateView(gate, { showsStage, tag: isOperators(gate) && "Set by the operator" }));
  const all = gates.length > 2 ? `all ${gates.length}` : "both";
  return [
    h("p", h("strong", gates.length > 1 ? `It waits until ${all} of these are met.` : "It waits for this.")),
    h("ul.policy-changes", gates.toSorted((one, other) => stageOf(one) - stageOf(other)).map(row)),
    gates.some((gate) => gate.when) &&
      h("p.hint", "A tier also applies if its condition can't be worked out, as when the call lacks the value."),
  ];
}
