// The steps of a run and of its sub-agents: those that are stored, together with those that are only under way.
import { getAll } from "../lib/api.js";
import { argumentsLine, duration } from "../lib/format.js";
import { RunActivity } from "./activity.js";

/**
 * @typedef {import("./activity.js").Activity} Activity
 * @typedef {import("./activity.js").Span} Span
 *
 * @typedef {object} Entry One step, from the journal, the events or both.
 * @property {string} runId
 * @property {number} [seq]
 * @property {string} kind
 * @property {string} name
 * @property {any} [arguments]
 * @property {number} [turn]
 * @property {string} [childId]
 * @property {Api["Step"]} [step]
 * @property {Api["OutcomeText"]} outcome
 * @property {Span[]} spans When it was at work.
 * @property {number} from
 * @property {number} [to] It has none while it goes on.
 */

/** @type {(code: string, label: string, tone: Api["OutcomeText"]["tone"]) => Api["OutcomeText"]} */
const said = (code, label, tone) => ({ code, label, tone, text: "" });
// The server words every stored step. These are for what it has not stored.
const UNSTORED = {
  running: said("running", "Running", "active"),
  waiting: said("paused", "Paused", "neutral"),
  stopped: said("stopped", "Stopped", "neutral"),
  ended: said("finished", "Finished", "success"),
  failed: said("failed", "Failed", "danger"),
};

export class Journal {
  /** @type {Map<string, Api["Step"][]>} By run id, for the runs whose steps have been asked for. */
  steps = new Map();
  /** The time of the latest event, by the server's clock. */
  latest = 0;
  /** @type {Map<string, RunActivity>} */
  #activities = new Map();
  #ends = new Map();
  #stale = new Set();

  async load(runId) {
    const known = this.steps.get(runId) ?? [];
    // A finished step never changes, so the reading starts at the first step that is open or that only an event told of.
    const open = new Set([...this.activityOf(runId).places, ...known.map((step) => step.seq)]);
    for (const step of known) if (step.status === "finished") open.delete(step.seq);
    const first = [...open].reduce((lowest, seq) => Math.min(lowest, seq), Infinity);
    const kept = known.filter((step) => step.seq < first);
    const rest = await getAll("runs/{run_id}/steps", { run_id: runId, cursor: kept.at(-1)?.seq.toString() });
    this.steps.set(runId, [...kept, ...rest]);
  }

  /** The next `catchUp` reads this run's steps, and they are kept up to date from then on. */
  want(runId) {
    if (!this.steps.has(runId)) this.steps.set(runId, []);
    this.#stale.add(runId);
  }

  /** @param {Api["RunEvent"]} event */
  note(event) {
    this.latest = Math.max(this.latest, Date.parse(event.at));
    this.activityOf(event.run_id).take(event);
    // The step that started a sub-agent shows what the sub-agent has spent so far.
    for (const runId of [event.run_id, ...event.parents]) if (this.steps.has(runId)) this.#stale.add(runId);
    if (event.type === "run.queued") this.#ends.delete(event.run_id);
    if (["run.completed", "run.failed", "run.cancelled"].includes(event.type))
      this.#ends.set(event.run_id, Date.parse(event.at));
  }

  async catchUp() {
    for (const runId of [...this.#stale]) {
      this.#stale.delete(runId);
      await this.load(runId).catch((error) => {
        this.#stale.add(runId);
        throw error;
      });
    }
  }

  activityOf(runId) {
    if (!this.#activities.has(runId)) this.#activities.set(runId, new RunActivity());
    return this.#activities.get(runId);
  }

  /** When any run of the tree was at work, whether or not its steps have been read. */
  get spans() {
    return [...this.#activities.values()].flatMap((activity) => activity.spans);
  }

  get takeovers() {
    const incidents = [...this.#activities.values()].flatMap((activity) => activity.incidents);
    return incidents.filter((event) => event.type === "run.taken_over").length;
  }

  /** The ids of the runs that have an unfinished step with this outcome. */
  runsWith(code) {
    /** @param {Api["Step"]} step */
    const matches = (step) => !step.finished_at && step.outcome.code === code;
    return [...this.steps].filter(([, steps]) => steps.some(matches)).map(([runId]) => runId);
  }

  /** @returns {Entry[]} In the journal's order, with a graph's nodes where they began. */
  entries(runId) {
    const { steps: activities, nodes } = this.activityOf(runId);
    const stored = new Map((this.steps.get(runId) ?? []).map((step) => [step.seq, step]));
    const unmatched = new Set(nodes);
    const entries = [...new Set([...stored.keys(), ...activities.keys()])]
      .sort((one, other) => one - other)
      .map((seq) => {
        const step = stored.get(seq);
        return this.#entry(runId, step, step?.kind === "node" ? takeVisit(unmatched, step) : activities.get(seq));
      });
    const visits = [...unmatched].map((node) => this.#entry(runId, undefined, node));
    const merged = entries.flatMap((entry) => {
      const later = visits.findIndex((visit) => visit.from > entry.from);
      return [...visits.splice(0, later < 0 ? visits.length : later), entry];
    });
    return [...merged, ...visits];
  }

  /**
   * @param {Api["Step"] | undefined} step
   * @param {Activity | undefined} activity
   * @returns {Entry}
   */
  #entry(runId, step, activity) {
    const spans = activity?.spans ?? [];
    if (!step) {
      // The journal is read a moment after the events, and only it knows how a call ended.
      const isUnread = activity.seq && ["ended", "failed"].includes(activity.state);
      const outcome = UNSTORED[isUnread ? "running" : activity.state];
      return { ...activity, runId, outcome, spans, from: spans[0].from, to: spans.at(-1).to };
    }
    const from = Math.min(Date.parse(step.started_at), spans[0]?.from ?? Infinity);
    // A stored step says nothing of an attempt that needs no intent, such as a model call that is tried again.
    const isRunning = activity?.state === "running" && step.status !== "finished";
    const ended = step.finished_at ? Date.parse(step.finished_at) : this.#ends.get(runId);
    // A summary and a nested node have no event at their start.
    const wasAllWork = !activity && step.kind !== "tool" && !step.approval_id && ended && !step.waiting_for;
    return {
      runId,
      step,
      seq: step.seq,
      kind: step.kind,
      name: step.name,
      arguments: step.arguments,
      turn: step.turn,
      childId: step.child_run_id,
      outcome: isRunning && step.outcome.code !== "may_finish" ? UNSTORED.running : step.outcome,
      spans: wasAllWork && ["model", "summary", "node", "rollback"].includes(step.kind) ? [{ from, to: ended }] : spans,
      from,
      to: isRunning || step.outcome.code === "may_finish" ? undefined : ended && Math.max(from, ended),
    };
  }
}

/**
 * A node that may write has a step as well as its events. They are matched by name and time.
 * @param {Set<Activity>} visits
 * @param {Api["Step"]} step
 */
function takeVisit(visits, step) {
  const distance = (visit) => Math.abs(visit.spans[0].from - Date.parse(step.started_at));
  const named = [...visits].filter((visit) => visit.name === step.name);
  const nearest = named.reduce((best, visit) => (distance(visit) < distance(best) ? visit : best), named[0]);
  visits.delete(nearest);
  return nearest;
}

/** @param {Entry} entry */
export const titleOf = ({ kind, name, childId, arguments: given }) => {
  if (childId) return String(given?.agent ?? name); // a plugin's sub-agent has a tool of its own
  const titles = {
    summary: "Summary of the conversation",
    question: "Question",
    signal: `Signal ${name}`,
    sleep: "Sleep",
    rollback: "List the writes",
    settlement: `Check on ${name}`,
  };
  return titles[kind] ?? name;
};

/**
 * What a step was given, in a line to follow its title.
 * @param {Entry} entry
 */
export function noteOf({ kind, childId, arguments: given }) {
  if (!given || ["signal", "node"].includes(kind)) return "";
  if (childId) return argumentsLine(given.prompt);
  if (kind === "sleep") return duration(given.seconds * 1000);
  if (kind !== "function") return argumentsLine(given);
  const { args = [], ...named } = given;
  return argumentsLine([...args, ...Object.values(named)]);
}
