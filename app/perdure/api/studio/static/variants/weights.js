// The form that sets the share of new sessions for each variant.
import { replace } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { field, form } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { toast } from "../ui/states.js";

/** @param {Api["Rollout"]} rollout */
export function openWeightsForm({ agent, weights }, saved) {
  const inputs = Object.entries(weights).map(([name, value]) =>
    h("input", { name, value, type: "number", min: 0, max: 100, step: "any", required: true }),
  );
  const rest = h("p", { role: "status" });

  function showRest() {
    const left = Number((100 - inputs.reduce((sum, input) => sum + Number(input.value), 0)).toFixed(9));
    put(rest, left < 0 ? `These add up to ${100 - left}%.` : `The base gets the other ${left}%.`);
  }

  async function submit() {
    const changed = inputs.filter((input) => input.valueAsNumber !== weights[input.name]);
    if (!changed.length) return dialog.close();
    const body = { weights: Object.fromEntries(changed.map((input) => [input.name, input.valueAsNumber])) };
    await replace("operator/rollouts/{agent}", body, { params: { agent } });
    dialog.close();
    toast("The weights are saved.");
    await saved();
  }

  showRest();
  const dialog = openDialog(
    `The weights of ${agent}`,
    form(
      { submit, oninput: showRest },
      inputs.map((input) => field(`${input.name}, in percent`, input)),
      rest,
      h(
        "p.hint",
        "They hold at once for the new sessions of every tenant. A session stays where it is, unless its variant is set to 0, which moves it to the base.",
      ),
      h("button.primary", "Save"),
    ),
  );
  inputs[0]?.focus();
}
