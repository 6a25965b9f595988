// Turns a journal into the waterfall's rows.
import { titleOf } from "./journal.js";

const WAITS = ["sleep", "signal", "question"];
const WAITING_TOOLS = ["sleep", "wait_for_signal", "ask_human", "interrupt"];
const KINDS = { model: "model", summary: "model", node: "node" };

/**
 * @typedef {object} Row
 * @property {string} key
 * @property {string} kind
 * @property {string} label
 * @property {number} depth
 * @property {number} from
 * @property {number} to
 * @property {{ from: number, to: number }[]} work When it was at work. For the rest of its time it waited.
 * @property {import("./journal.js").Entry} [entry]
 * @property {Row[]} [members]
 * @property {Api["RunTakenOverEvent"]} [event]
 */

/**
 * `expanded` holds the ids of the sub-agents' runs to show. A step that goes on lasts until `now`.
 * @param {import("./journal.js").Journal} journal
 * @returns {Row[]}
 */
export function rowsOf(journal, runId, expanded, now, depth = 0) {
  /** @type {Row[]} */
  const rows = [];
  const takeovers = journal.activityOf(runId).incidents.filter((event) => event.type === "run.taken_over");
  const addTakeovers = (before) => {
    while (takeovers.length && Date.parse(takeovers[0].at) <= before) {
      const event = takeovers.shift();
      const at = Date.parse(event.at);
      rows.push({
        key: `event-${event.id}`,
        kind: "takeover",
        label: "Taken over",
        event,
        depth,
        from: at,
        to: at,
        work: [],
      });
    }
  };
  const turns = Map.groupBy(journal.entries(runId), (entry) => entry.turn ?? entry);
  for (const [turn, together] of turns) {
    const isGroup = together.length > 1;
    const members = together.map((entry) => rowOf(entry, now, depth + Number(isGroup)));
    const from = Math.min(...members.map((row) => row.from));
    addTakeovers(from);
    if (isGroup) {
      const [to, label] = [Math.max(...members.map((row) => row.to)), `${members.length} calls in parallel`];
      rows.push({ key: `${runId}/turn-${turn}`, kind: "parallel", label, members, depth, from, to, work: [] });
    }
    for (const row of members) {
      rows.push(row);
      if (expanded.has(row.entry.childId))
        for (const inner of rowsOf(journal, row.entry.childId, expanded, now, row.depth + 1)) rows.push(inner);
    }
  }
  addTakeovers(Infinity);
  return rows;
}

/**
 * @param {import("./journal.js").Entry} entry
 * @returns {Row}
 */
function rowOf(entry, now, depth) {
  const isWait = WAITS.includes(entry.kind) || (entry.kind === "tool" && WAITING_TOOLS.includes(entry.name));
  const kind = entry.childId ? "agent" : isWait ? "wait" : (KINDS[entry.kind] ?? "tool");
  const to = entry.to ?? Math.max(now, entry.from);
  const work = isWait || entry.childId ? [] : entry.spans.map((span) => ({ from: span.from, to: span.to ?? to }));
  if (entry.outcome.code === "may_finish" && work.length) work.at(-1).to = to;
  const key = `${entry.runId}/${entry.seq ?? `${entry.name}-${entry.from}`}`;
  return { key, kind, label: titleOf(entry), depth, from: entry.from, to, work, entry };
}

/** @param {Row} row */
export const timeAtWork = (row) => row.work.reduce((sum, span) => sum + span.to - span.from, 0);

/** @param {Row} row */
export const isProblem = (row) => row.entry?.outcome.tone === "danger";

/**
 * The moments that the engine takes between a step's records are not a wait.
 * @param {Row} row
 */
export function timeWaited(row) {
  const { step, spans } = row.entry ?? {};
  const hasWaited = row.kind === "wait" || step?.approval_id || step?.waiting_for || spans?.length > 1;
  return hasWaited && row.kind !== "agent" ? row.to - row.from - timeAtWork(row) : 0;
}
