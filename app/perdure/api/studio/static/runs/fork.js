// The form that forks a run. The server says which steps it can start from, and which can be given a result.
import { get, path, post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { oneLine } from "../lib/format.js";
import { field, form, select } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { notice } from "../ui/states.js";
import { randomId } from "./ids.js";
import { noteOf, titleOf } from "./journal.js";
import { messageView, typedJson } from "./standing.js";

const RESULTS = [
  ["", "Make it again"],
  ["text", "Keep it, with this text as its result"],
  ["json", "Keep it, with this JSON as its result"],
];
const DEFINITIONS = [
  ["pinned", "As it was for this run"],
  ["current", "As it is today"],
];

/**
 * @param {import("./live-run.js").LiveRun} live
 * @param {number} [seq] The step to start from.
 */
export function askToFork({ run, journal }, seq) {
  const entries = journal.entries(run.id).filter((entry) => entry.step);
  const labelOf = (entry) => oneLine(`Step ${entry.seq}: ${titleOf(entry)} ${noteOf(entry)}`, 60);
  const places = [...entries.map((entry) => [String(entry.seq), labelOf(entry)]), ["", "After the last finished step"]];
  const from = select(places, String(seq ?? ""), { onchange: judge });
  const mode = select(RESULTS, "", { onchange: arrange });
  const result = h("textarea.code", { rows: 4, spellcheck: "false" });
  const definition = select(DEFINITIONS, "pinned");
  const [modeField, resultField] = [field("That step", mode), field("Result", result, "Its tool is not called.")];
  const verdict = h("div", { role: "status" });
  const start = h("button.primary", "Start the fork");
  const headers = { "Idempotency-Key": randomId() };
  const fromStep = () => Number(from.value) || undefined;
  /** @type {Api["RunActions"] | null} */
  let actions = null;

  function arrange() {
    modeField.hidden = !actions?.fork_with_result?.allowed;
    resultField.hidden = modeField.hidden || !mode.value;
    const action = resultField.hidden ? actions?.fork : actions.fork_with_result;
    start.disabled = !action?.allowed;
    put(verdict, action?.message ? notice("warning", messageView(action.message, run.id)) : null);
  }

  async function judge() {
    const from_step = fromStep();
    actions = null;
    mode.value = "";
    result.value = entries.find((entry) => entry.seq === from_step)?.step.result ?? "";
    arrange();
    try {
      const found = await get("runs/{run_id}/actions", { run_id: run.id, from_step });
      if (from_step !== fromStep()) return;
      actions = found;
      arrange();
    } catch (error) {
      put(
        verdict,
        notice("danger", h("span", error.message), h("button.small", { type: "button", onclick: judge }, "Try again")),
      );
    }
  }

  async function submit() {
    const given = mode.value === "json" ? typedJson(result.value, "The result") : result.value;
    /** @type {Api["ForkRequest"]} */
    const body = { from_step: fromStep(), definition: definition.value === "current" ? "current" : "pinned" };
    if (!resultField.hidden) body.result = given;
    const fork = await post("runs/{run_id}/fork", body, { params: { run_id: run.id }, headers });
    location.hash = path`#/runs/${fork.id}`;
  }

  const dialog = openDialog(
    "Fork this run",
    form(
      { submit },
      h("p.muted", "A new run keeps the earlier steps, and goes on from the one that you choose."),
      field("Start from", from),
      modeField,
      resultField,
      field("The agent's prompt, model and tools", definition),
      h(
        "p.hint",
        "What this run has done stays done, and a person is asked before the fork repeats a write. This run can't be resumed afterwards.",
      ),
      verdict,
      h("div.buttons", start, h("button", { type: "button", onclick: () => dialog.close() }, "Go back")),
    ),
  );
  judge();
}
