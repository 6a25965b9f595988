// Runs, newest first, and what can be done to all that match.
import { getAll, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { cost, count, duration, inputText, oneLine, sentence, tokens } from "../lib/format.js";
import { may } from "../lib/identity.js";
import { action, heading } from "../ui/controls.js";
import { list } from "../ui/list.js";
import { empty } from "../ui/states.js";
import { when } from "../ui/values.js";
import { askForBatch } from "./batch-preview.js";
import { BATCHES, currentBatches } from "./batches.js";
import { runLink, statusBadge } from "./standing.js";

const STATUSES = ["queued", "running", "waiting", "completed", "failed", "cancelled"];
const COLUMNS = ["Status", "Request", "Started", "Took", "Tokens", "Cost"];

/** @param {Place} place */
export async function listView(place) {
  const [agents, batches] = await Promise.all([getAll("agents"), currentBatches(place)]);
  const forAll = (what, label) => action("button.small", {}, () => askForBatch(what, queryOf(runs.values())), label);
  const runs = list(place, {
    route: "runs",
    noun: "run",
    changes: ["runs"],
    filters: [
      { name: "q", label: "Search", placeholder: "Request or answer" },
      {
        name: "status",
        label: "Status",
        options: [["", "Any"], ...STATUSES.map((status) => [status, sentence(status)])],
      },
      { name: "agent", label: "Agent", options: [["", "Any"], ...agents.map(({ name }) => [name, name])] },
      { name: "error_code", label: "Error code", placeholder: "model_error", more: true },
      { name: "since", label: "Started after", type: "datetime-local", more: true },
      { name: "until", label: "Started before", type: "datetime-local", more: true },
      { name: "user_id", label: "User", more: true },
      { name: "session_id", label: "Session", more: true },
      { name: "app_id", label: "App", more: true },
      { name: "metadata", label: "Metadata", placeholder: "key=value", more: true },
      { name: "variant", label: "Variant", more: true },
      { name: "version", label: "Version", more: true },
    ],
    query: queryOf,
    row,
    none,
    tools: may("run") ? [h("div.buttons.for-all", forAll("retry", "Retry all…"), forAll("cancel", "Cancel all…"))] : [],
    header: h(
      "div.run-row.columns",
      { "aria-hidden": "true" },
      COLUMNS.map((name) => h("span", name)),
    ),
  });
  return h("div.page", heading("Runs", h("a.aside", { href: BATCHES }, "Batches")), batches, runs.element);
}

/**
 * The list and a batch get the same filter. Times are typed in the browser's zone.
 * @param {Values} values
 */
function queryOf({ metadata, ...others }) {
  for (const name of ["since", "until"]) if (others[name]) others[name] = new Date(others[name]).toISOString();
  if (!metadata) return others;
  const [key, ...rest] = metadata.split("=");
  const value = rest.join("=").trim();
  if (!key.trim() || !value) throw new Error("Write the metadata as key=value, such as order=A-1.");
  return { ...others, [`metadata.${key.trim()}`]: value };
}

function none(values, isFiltered) {
  if (/^run_\w+$/.test(values.q ?? ""))
    return empty("search", "That looks like a run's id", runLink(values.q, "Open the run"), ".");
  const advice = values.q ? "Search finds whole words." : "Try fewer filters. What you type in one must match exactly.";
  if (isFiltered) return empty("search", "No runs match", advice);
  return empty("runs", "No runs yet", "Start one in Chat, or with ", h("code", "POST /v1/runs"), ".");
}

/** @param {Api["Run"]} run */
function row(run) {
  const took = run.finished_at ? duration(Date.parse(run.finished_at) - Date.parse(run.created_at)) : "–";
  const notes = [
    run.agent,
    run.variant,
    run.user_id,
    run.error?.code,
    run.forked_from && "fork",
    run.rolled_back_by && "has a rollback",
  ];
  const request = Array.isArray(run.input) ? inputText(run.input) : run.input;
  return h(
    "li",
    h(
      "a.run-row",
      { href: path`#/runs/${run.id}` },
      h("span", statusBadge(run)),
      h(
        "span.request",
        h("span.clip", oneLine(request) || "Attachments"),
        h("span.clip.hint", notes.filter(Boolean).join(" · ")),
      ),
      h("span.muted", when(run.created_at)),
      h("span.muted", took),
      h("span.muted", count(tokens(run.usage)), h("span.unseen", " tokens")),
      h("span.muted", cost(run.usage)),
    ),
  );
}
