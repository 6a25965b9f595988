// A run's steps and its sub-agents', with what only the events tell: waits, retries and takeovers.
import { getAll, path } from "../lib/api.js";

const isOpen = (step) => step.status === "started" || step.status === "waiting";
const MISHAPS = [
  "run.taken_over",
  "model.retrying",
  "tool.retrying",
  "model.failed",
  "output.invalid",
  "guard.decided",
];

export class Journal {
  /** By run id, for the runs whose steps have been asked for. */
  steps = new Map();
  /** By run id. */
  mishaps = new Map();
  /** By approval id, its `from` and `to`. */
  waits = new Map();
  #stale = new Set();

  async load(runId) {
    const known = this.steps.get(runId) ?? [];
    // A finished step never changes, so only the rest is read again.
    const firstOpen = known.findIndex((step) => step.status !== "finished");
    const gap = known.findIndex((step, index) => index > 0 && step.seq !== known[index - 1].seq + 1);
    const kept = known.slice(0, Math.min(...[firstOpen, gap, known.length].filter((index) => index >= 0)));
    const rest = await getAll(path`runs/${runId}/steps`, { cursor: kept.at(-1)?.seq });
    this.steps.set(runId, [...kept, ...rest]);
  }

  note(event) {
    if (this.steps.has(event.run_id)) this.#stale.add(event.run_id);
    if (MISHAPS.includes(event.type)) {
      if (!this.mishaps.has(event.run_id)) this.mishaps.set(event.run_id, []);
      this.mishaps.get(event.run_id).push(event);
    }
    if (event.type === "approval.requested") this.waits.set(event.approval_id, { from: Date.parse(event.at) });
    else if (event.type.startsWith("approval.") && event.status !== "pending" && this.waits.has(event.approval_id)) {
      this.waits.get(event.approval_id).to = Date.parse(event.at);
    }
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

  /** The waterfall's rows. `expanded` holds the ids of the sub-agents' runs to show; an open step lasts until `now`. */
  rows(runId, expanded, now, depth = 0) {
    const rows = [];
    const steps = this.steps.get(runId) ?? [];
    const takeovers = (this.mishaps.get(runId) ?? []).filter((event) => event.type === "run.taken_over");
    const addTakeovers = (before) => {
      while (takeovers.length && Date.parse(takeovers[0].at) <= before) {
        const event = takeovers.shift();
        rows.push({
          key: `event-${event.id}`,
          kind: "takeover",
          label: "Taken over",
          event,
          depth,
          from: Date.parse(event.at),
          to: Date.parse(event.at),
        });
      }
    };
    for (const [key, together] of Map.groupBy(steps, (step) =>
      step.turn == null ? `step-${step.seq}` : `turn-${step.turn}`,
    )) {
      const isGroup = together.length > 1;
      const members = together.map((step) => this.#row(runId, step, now, depth + Number(isGroup)));
      const from = Math.min(...members.map((row) => row.from));
      addTakeovers(from);
      if (isGroup) {
        const to = Math.max(...members.map((row) => row.to));
        rows.push({
          key: `${runId}/${key}`,
          kind: "parallel",
          label: `${members.length} calls in parallel`,
          members,
          depth,
          from,
          to,
        });
      }
      for (const row of members) {
        rows.push(row);
        if (expanded.has(row.step.child_run_id))
          for (const inner of this.rows(row.step.child_run_id, expanded, now, row.depth + 1)) rows.push(inner);
      }
    }
    addTakeovers(Infinity);
    return rows;
  }

  #row(runId, step, now, depth) {
    const to = step.finished_at ? Date.parse(step.finished_at) : isOpen(step) ? now : Date.parse(step.started_at);
    const asked = this.waits.get(step.approval_id);
    const isWait =
      step.kind === "tool" &&
      (step.status === "waiting" || ["sleep", "wait_for_signal", "ask_human"].includes(step.name));
    const kind = step.child_run_id ? "agent" : isWait ? "wait" : step.kind === "tool" ? "tool" : "model";
    return {
      key: `${runId}/${step.seq}`,
      label: step.child_run_id
        ? String(step.arguments?.agent ?? step.name)
        : ["model", "tool"].includes(step.kind)
          ? step.name
          : step.kind,
      wait: asked && { from: asked.from, to: asked.to ?? to },
      from: Math.min(Date.parse(step.started_at), asked?.from ?? Infinity),
      hasFailed: step.is_error || step.status === "failed",
      ...{ kind, runId, step, depth, to },
    };
  }
}
