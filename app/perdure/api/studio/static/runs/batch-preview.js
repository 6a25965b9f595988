// The dialog that says how many runs a batch would change, and starts it for those.
import { post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { changed } from "../lib/live.js";
import { form } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { notice } from "../ui/states.js";
import { filterTags, VERBS } from "./batches.js";

const WORDS = {
  retry: {
    eligible: "has failed or been cancelled",
    others: "not failed or cancelled",
    effect:
      "Each goes on from its last finished step. One that can't be resumed is skipped, and no approval is settled.",
  },
  cancel: {
    eligible: "is still under way",
    others: "already ended",
    effect:
      "Each stops with its sub-agents, and its approvals are withdrawn. What it has done stays done, unless its agent rolls back on a cancel.",
  },
};

/**
 * @param {Api["BatchRequest"]["action"]} action
 * @param {Api["RunFilter"]} filter
 */
export async function askForBatch(action, filter) {
  const { verb, done } = VERBS[action];
  const title = `${verb} all that match`;
  const goBack = h("button", { type: "button", onclick: (event) => event.target.closest("dialog").close() }, "Go back");
  if (!Object.keys(filter).length) {
    const advice = `Search or filter first, so that the list has only the runs that you want ${done}.`;
    openDialog(title, h("p", advice), h("div.buttons", goBack));
    return;
  }
  let preview = await post("batches", { action, filter, dry_run: true });
  const request = { action, filter, as_of: preview.created_at };
  const [summary, go] = [h("div.stack"), h(action === "cancel" ? "button.danger" : "button.primary")];

  function draw() {
    put(summary, previewView(preview));
    put(go, `${verb} ${plural(preview.eligible, "run")}`);
  }

  async function submit() {
    // An older run can still come to match, as when someone resumes it.
    const now = await post("batches", { ...request, dry_run: true });
    if (now.eligible > preview.eligible) {
      preview = now;
      draw();
      throw new Error("More runs match than before, so nothing was done. Check the number, and confirm again.");
    }
    if (!dialog.open) return; // the person went back while they were being counted
    await post("batches", request);
    changed("batches");
    dialog.close();
  }

  draw();
  const dialog = openDialog(title, form({ submit }, summary, h("div.buttons", preview.eligible > 0 && go, goBack)));
}

/** @param {Api["Batch"]} preview */
function previewView({ action, filter, matched, eligible }) {
  const words = WORDS[action];
  if (!eligible) return [filterTags(filter), h("p", h("strong", `No run that matches ${words.eligible}.`))];
  return [
    filterTags(filter),
    h(
      "p",
      h("strong", `Up to ${plural(eligible, "run")} will be ${VERBS[action].done}.`),
      matched > eligible && ` Left alone: ${count(matched - eligible)} ${words.others}.`,
    ),
    h("p.muted", words.effect),
    action === "retry" &&
      !(filter.status || filter.error_code) &&
      notice("warning", "Runs that someone cancelled on purpose are retried too. To leave them, set Status to Failed."),
  ];
}
