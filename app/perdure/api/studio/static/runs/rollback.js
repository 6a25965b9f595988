// Rolling a run back: the preview that a person confirms, and the report of what was done.
import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { isObject } from "../lib/json.js";
import { form } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { notice } from "../ui/states.js";
import { labelled, valueView } from "../ui/values.js";
import { messageView } from "./standing.js";

/** @param {Api["Run"]} run */
export async function askToRollBack(run) {
  const params = { run_id: run.id };
  const preview = await get("runs/{run_id}/rollback/preview", params);
  const submit = async () => {
    const rollback = await post("runs/{run_id}/rollback", undefined, { params });
    location.hash = path`#/runs/${rollback.id}`;
  };
  const left = preview.not_undone.length;
  const dialog = openDialog(
    "Roll this run back?",
    form(
      { submit },
      h("p.muted", "A new run undoes the writes, the latest first. This run can't be resumed afterwards."),
      reportView(preview, run.id, "Will be undone", "Won't be undone"),
      left > 0 && notice("warning", `${plural(left, "write")} may be left for you to put right.`),
      h(
        "div.buttons",
        h("button.danger", "Roll back"),
        h("button", { type: "button", onclick: () => dialog.close() }, "Go back"),
      ),
    ),
  );
}

/**
 * The output of a rollback's own run, or null.
 * @param {Api["Run"]} run
 */
export const reportOf = (run) =>
  run.rollback_of && isObject(run.output)
    ? reportView(/** @type {Api["RollbackReport"]} */ (run.output), run.rollback_of, "Undone", "Not undone")
    : null;

/** @param {Api["RollbackReport"]} report */
function reportView({ undone, not_undone }, runId, undoneTitle, leftTitle) {
  if (!undone.length && !not_undone.length) return h("p", "The run made no writes, so there is nothing to undo.");
  const section = (title, writes) =>
    labelled(
      `${title} (${writes.length})`,
      writes.length
        ? h(
            "ul.writes",
            { "aria-label": title },
            writes.map((write) => writeView(write, runId)),
          )
        : h("p.hint", "None."),
    );
  return h("div.stack", section(undoneTitle, undone), not_undone.length > 0 && section(leftTitle, not_undone));
}

/** @param {Api["RollbackWrite"]} write */
const writeView = (write, runId) =>
  h(
    "li",
    { "data-kind": write.reason ? "wait" : "tool" },
    h(
      "p",
      h("strong", write.tool),
      h(
        "span.hint",
        ` step ${write.step}`,
        write.run_id !== runId && " of a sub-agent",
        !write.reason && [" · with ", h("code", write.compensation)],
      ),
    ),
    Object.keys(write.arguments).length > 0 && valueView(write.arguments),
    write.already_undone && h("p.hint", "It had been undone already."),
    write.message && h("p.why", messageView(write.message)),
  );
