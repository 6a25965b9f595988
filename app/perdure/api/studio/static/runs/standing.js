// Says how a run stands: its status, what it waits for, and the runs that it is tied to.
import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, moment } from "../lib/format.js";
import { may } from "../lib/identity.js";
import { parse } from "../lib/json.js";
import { badge, field, form } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { notice } from "../ui/states.js";
import { randomId } from "./ids.js";

const NAMES = /(\brun_[0-9a-f]{20,}\b|`\w+`)/;
const HOUR_MS = 3_600_000;

export const runLink = (id, text) => h("a", { href: path`#/runs/${id}` }, text);

/** A message of the server's, in which a name in backticks is code, and the id of any run but `ownId` is a link. */
export const messageView = (message, ownId) =>
  message.split(NAMES).map((piece, index) => {
    if (index % 2 === 0 || piece === ownId) return piece;
    return piece.startsWith("`") ? h("code", piece.slice(1, -1)) : runLink(piece, piece);
  });

/** @param {Api["Run"]} run */
export const statusBadge = (run) => (run.approvals.length ? badge("pending", "Needs a decision") : badge(run.status));

const at = (time) => (Math.abs(Date.parse(time) - Date.now()) < HOUR_MS ? clock(time) : moment(time));

/** @param {Api["WaitingReason"]} reason */
function reasonText({ kind, run_id, signal, service, until }) {
  switch (kind) {
    case "approval":
      return "Waiting for a decision.";
    case "signal":
      return ["Waiting for the signal ", h("code", signal), until ? `, until ${at(until)}.` : "."];
    case "timer":
      return `Waiting until ${at(until)}.`;
    case "outage":
      return `The ${service} is failing. The next try is at ${at(until)}.`;
    case "sub_agent":
      return ["Waiting for ", runLink(run_id, "a sub-agent"), "."];
    case "start":
      return `It starts at ${at(until)}.`;
    case "session":
      return ["Waiting for ", runLink(run_id, "an earlier run"), " of its session."];
    default:
      return "Waiting for a worker.";
  }
}

/**
 * One line for each different reason.
 * @param {Api["WaitingReason"][]} reasons
 * @param {Api["Run"]} run
 */
export function waitingLines(reasons, run) {
  const lines = reasons.map((reason) => {
    const onclick = () => askForSignal(run.root_id, reason.signal);
    const send = reason.kind === "signal" && may("run") && h("button.small", { onclick }, "Send the signal");
    return notice(reason.kind === "outage" ? "warning" : "plain", h("span", reasonText(reason)), send);
  });
  return [...new Map(lines.map((line) => [line.textContent, line])).values()];
}

/** @param {Api["ModelRetryingEvent"] | Api["ToolRetryingEvent"]} event */
export function retryText(event) {
  const what = event.type === "tool.retrying" ? event.tool : "The model call";
  const due = new Date(Date.parse(event.at) + event.wait_seconds * 1000).toISOString();
  const next = "fallback" in event ? `Next: ${event.fallback}.` : `Next try: ${at(due)}.`;
  return `${what} failed: ${event.error.replace(/\.$/, "")}. ${next}`;
}

/** @param {Api["Run"]} run */
export const relations = (run) => [
  run.forked_from &&
    notice(
      "plain",
      "This is a fork of ",
      runLink(run.forked_from, "another run"),
      ". The steps that it kept were not made again.",
    ),
  run.rollback_of && notice("plain", "This run rolls back ", runLink(run.rollback_of, "another run"), "."),
  run.rolled_back_by &&
    notice("warning", "This run has a rollback. ", runLink(run.rolled_back_by, "See what was undone"), "."),
];

/** Text that a person typed as JSON. */
export function typedJson(text, what) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${what} is not valid JSON. ${error.message}`);
  }
}

function askForSignal(runId, name) {
  const payload = h("textarea.code", { rows: 3, spellcheck: "false" });
  const headers = { "Idempotency-Key": randomId() };
  const submit = async () => {
    const body = payload.value.trim() ? typedJson(payload.value, "The payload") : null;
    await post("runs/{run_id}/signals/{name}", body, { params: { run_id: runId, name }, headers });
    dialog.close();
  };
  const dialog = openDialog(
    `Send the signal ${name}`,
    form(
      { submit },
      field("Payload", payload, 'Any JSON, such as {"paid": true}. It may be left empty.'),
      h("div.buttons", h("button.primary", "Send")),
    ),
  );
}
