// What only a run's events tell: which steps are under way, and when each was really at work.
// A model call, a read or a function is not in the journal until it has ended, and most of a graph's nodes never are.

/**
 * @typedef {{ from: number, to?: number }} Span
 *
 * @typedef {object} Activity
 * @property {number} [seq] A node has none.
 * @property {string} kind
 * @property {string} name
 * @property {unknown} [arguments]
 * @property {number} [turn]
 * @property {string} [childId]
 * @property {Span[]} spans Each attempt. The last has no `to` while it goes on.
 * @property {"running" | "waiting" | "stopped" | "ended" | "failed"} state
 */

/** The activity of one run, without its sub-agents. */
export class RunActivity {
  /** @type {Map<number, Activity>} */
  steps = new Map();
  /** @type {Activity[]} */
  nodes = [];
  /** @type {Api["RunEvent"][]} Retries, takeovers and verdicts. */
  incidents = [];
  /** @type {Set<number>} Every step that an event has named. */
  places = new Set();
  /** @type {Set<Activity>} */
  #running = new Set();
  #lastTurn = { seq: 0, calls: 0 };

  /** @param {Api["RunEvent"]} event */
  take(event) {
    const at = Date.parse(event.at);
    if ("step" in event && event.type !== "run.nudged") this.places.add(event.step);
    switch (event.type) {
      case "model.started":
        return this.#begin(event.step, at, { kind: "model", name: event.model });
      case "tool.started":
      case "step.started": {
        const what = "tool" in event ? { kind: "tool", name: event.tool } : { kind: event.kind, name: event.name };
        const { seq, calls } = this.#lastTurn;
        const turn = event.step > seq && event.step <= seq + calls ? seq : undefined;
        return this.#begin(event.step, at, { ...what, turn, arguments: event.arguments, childId: event.child_run_id });
      }
      case "model.finished":
        this.#lastTurn = { seq: event.step, calls: event.tools?.length ?? 0 };
        return this.#end(this.steps.get(event.step), at, "ended");
      case "tool.finished":
      case "step.finished": {
        const activity = this.steps.get(event.step);
        if (event.late && activity) activity.spans.at(-1).to = at; // the call went on after its run had stopped
        return this.#end(activity, at, "ended");
      }
      case "model.retrying":
      case "tool.retrying":
      case "model.failed":
        this.incidents.push(event);
        return this.#end(this.steps.get(event.step), at, event.type === "model.failed" ? "failed" : "waiting");
      case "output.invalid":
      case "guard.decided":
        return this.incidents.push(event);
      case "node.started":
        this.nodes.push({ kind: "node", name: event.node, spans: [{ from: at }], state: "running" });
        return this.#running.add(this.nodes.at(-1));
      case "node.finished": {
        const node = [...this.#running].find((each) => each.kind === "node" && each.name === event.node);
        return this.#end(node, at, event.is_error ? "failed" : "ended");
      }
      case "run.waiting":
      case "run.started":
        return this.#endAll(at, "waiting");
      case "run.taken_over":
        this.incidents.push(event);
        return this.#endAll(at, "stopped");
      case "run.completed":
      case "run.failed":
      case "run.cancelled":
        return this.#endAll(at, "stopped");
    }
  }

  get spans() {
    return [...this.steps.values(), ...this.nodes].flatMap((activity) => activity.spans);
  }

  #begin(seq, at, what) {
    const activity = this.steps.get(seq) ?? { seq, spans: [], ...what };
    this.#end(activity, at, "stopped");
    this.steps.set(seq, Object.assign(activity, what, { state: "running" }));
    activity.spans.push({ from: at });
    this.#running.add(activity);
  }

  #end(activity, at, state) {
    if (!activity) return;
    if (this.#running.delete(activity)) activity.spans.at(-1).to = at;
    activity.state = state;
  }

  #endAll(at, state) {
    for (const activity of this.#running) this.#end(activity, at, state);
  }
}
