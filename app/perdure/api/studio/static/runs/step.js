// All that is known of one row of the waterfall.
import { describe } from "../chat/log.js";
import { h } from "../lib/dom.js";
import { argumentsLine, cost, count, duration, moment } from "../lib/format.js";
import { figures } from "../ui/controls.js";
import { outcomeBadge } from "../ui/outcome.js";
import { notice } from "../ui/states.js";
import { labelled, longText, valueView } from "../ui/values.js";
import { askToFork } from "./fork.js";
import { requestView } from "./parts.js";
import { timeAtWork, timeWaited } from "./rows.js";
import { retryText, runLink } from "./standing.js";

/** @typedef {import("./journal.js").Entry} Entry */

const MOST_INCIDENTS = 6; // an outage of some hours has hundreds of retries

const calls = (steps) =>
  h(
    "ul.calls",
    steps.map((step) => h("li.code", `${step.name}(${argumentsLine(step.arguments)})`)),
  );

/**
 * @param {import("./rows.js").Row} row
 * @param {import("./live-run.js").LiveRun} live
 */
export function stepView(row, live) {
  if (row.event) {
    const worker = h("code", row.event.from_worker);
    return h(
      "p",
      `At ${moment(row.from)}, the worker `,
      worker,
      " was found to have stopped. Another went on from the last finished step.",
    );
  }
  if (row.members)
    return h(
      "div.stack",
      h("p", "The model asked for these in one turn."),
      calls(row.members.map((member) => member.entry)),
    );
  const { entry } = row;
  const { step, outcome, runId } = entry;
  const incidents = live.journal
    .activityOf(runId)
    .incidents.filter((event) => "step" in event && event.step === entry.seq);
  const mayFork = step && runId === live.run.id && live.actions?.fork.allowed;
  const fork = (event) => {
    event.target.closest("dialog")?.close();
    askToFork(live, step.seq);
  };
  return h(
    "div.stack",
    h("p.hint", outcomeBadge(outcome), entry.seq ? ` Step ${entry.seq} · ` : " ", moment(row.from)),
    outcome.text ? h("p", outcome.text) : null,
    isKept(entry, live.run) && h("p.hint", "It was kept from the run that this was forked from."),
    figures(measuresOf(row)),
    step?.status === "failed" && step.error && notice("danger", step.error),
    incidents.length > MOST_INCIDENTS && h("p.hint", `The last ${MOST_INCIDENTS} of ${count(incidents.length)} notes:`),
    incidents.slice(-MOST_INCIDENTS).map(incidentView),
    row.kind === "model" ? step && modelParts(step, live, runId) : callParts(entry),
    mayFork && h("div.buttons", h("button.small", { onclick: fork }, "Fork from here…")),
  );
}

/**
 * @param {Entry} entry
 * @param {Api["Run"]} run
 */
export const isKept = (entry, run) => Boolean(run.forked_from) && entry.from < Date.parse(run.created_at);

/** @param {Api["RunEvent"]} event */
function incidentView(event) {
  if (event.type === "model.retrying" || event.type === "tool.retrying") return notice("warning", retryText(event));
  if (event.type === "guard.decided")
    return notice("plain", `The guard ${event.guard} said ${event.decision}.`, event.reason && ` ${event.reason}`);
  return event.type === "output.invalid" && notice("warning", `The answer was not valid: ${describe(event)}`);
}

/** @param {import("./rows.js").Row} row */
function measuresOf(row) {
  const { step, to } = row.entry;
  const usage = step?.usage ?? step?.child_usage;
  const times =
    row.kind === "agent"
      ? [["Took", row.to - row.from]]
      : [
          ["Ran for", timeAtWork(row)],
          ["Waited", timeWaited(row)],
        ];
  return [
    ...times.filter(([, ms]) => to && ms).map(([label, ms]) => [label, duration(ms)]),
    ...(usage
      ? [
          ["Tokens in", count(usage.input_tokens)],
          ["Tokens out", count(usage.output_tokens)],
          ["Cost", cost(usage)],
        ]
      : []),
  ];
}

/** @param {Entry} entry */
export function callParts({ step, kind, childId, arguments: given }) {
  const hasInput = given != null && Object.keys(given).length > 0;
  // A node's state is in its graph's checkpoints, and its step has only a note of how it ended.
  const hasResult = step?.result != null && (kind !== "node" || step.is_error);
  return [
    hasInput && labelled("Input", valueView(given)),
    hasResult && labelled(step.is_error ? "Error" : "Output", longText(step.result)),
    childId && runLink(childId, "Open the sub-agent's run"),
  ];
}

/**
 * @param {Api["Step"]} step
 * @param {import("./live-run.js").LiveRun} live
 */
function modelParts(step, { run, journal }, runId) {
  const steps = journal.steps.get(runId);
  const previous = steps.findLast((other) => other.kind === "model" && other.seq < step.seq);
  const results = previous ? steps.filter((other) => other.turn === previous.seq) : [];
  const asked = journal.entries(runId).filter((other) => other.turn === step.seq);
  const [reasoning, content] = ["reasoning_content", "content"].map((name) => step.message?.[name]);
  return [
    step.seq === steps[0].seq && runId === run.id && labelled("The run's input", requestView(run)),
    results.length > 0 &&
      labelled(
        "New input",
        results.map((each) => [h("p.hint", `From ${each.name}`), longText(each.result ?? "")]),
      ),
    reasoning ? labelled("Reasoning", longText(reasoning)) : null,
    content ? labelled("Output", longText(content)) : null,
    asked.length > 0 && labelled("Calls", calls(asked)),
  ];
}
