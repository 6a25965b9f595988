// The waterfall, with the chosen step beside it or, on a narrow screen, over it.
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { openDialog } from "../ui/dialog.js";
import { toast } from "../ui/states.js";
import { redraw } from "./parts.js";
import { isProblem, rowsOf } from "./rows.js";
import { timeScale } from "./scale.js";
import { isKept, stepView } from "./step.js";
import { Waterfall } from "./waterfall.js";

const EXPANDED_UNASKED = 8;
const LEGEND = { model: "Model", tool: "Tool", node: "Node", agent: "Sub-agent", wait: "Waiting", failed: "Error" };

export class Timeline {
  #expanded = new Set();
  #met = new Set();
  #caption = h("p.hint");
  #detail = h(
    "aside.card.detail",
    { "aria-label": "Chosen step" },
    h("p.muted", "Choose a step to see what went in and what came out."),
  );
  /** @type {HTMLElement | null} The chosen step's dialog, on a narrow screen. */
  #opened = null;
  #nextError = h("button.small", { onclick: () => this.#goToNextError() }, "Next error");
  #waterfall = new Waterfall({
    select: () => this.#describe(),
    open: (row) => {
      if (this.#detail.offsetParent) return;
      this.#opened = h("div");
      openDialog(row.label, this.#opened);
      this.#describe();
    },
    expand: (row, isWanted) =>
      this.#expand(row.entry.childId, isWanted).then(
        () => this.draw(),
        (error) => toast(error.message),
      ),
    isExpanded: (row) => this.#expanded.has(row.entry.childId),
    isKept: (row) => isKept(row.entry, this.live.run),
  });

  /** @param {import("./live-run.js").LiveRun} live */
  constructor(live) {
    this.live = live;
    const legend = h(
      "ul.legend",
      { "aria-hidden": "true" },
      Object.entries(LEGEND).map(([kind, name]) => h("li", { "data-kind": kind }, name)),
    );
    const bar = h("header", h("h2", "Timeline"), this.#caption, this.#nextError);
    this.element = h("div.timeline", h("section.card.flush", bar, this.#waterfall.element, legend), this.#detail);
  }

  /** The first few sub-agents are shown open. One whose steps can't be read stays closed, to be opened by hand. */
  async expandNewAgents() {
    const children = [...this.live.journal.steps.values()].flat().flatMap((step) => step.child_run_id ?? []);
    const unmet = children.filter((id) => !this.#met.has(id)).slice(0, Math.max(0, EXPANDED_UNASKED - this.#met.size));
    await Promise.allSettled(unmet.map((id) => this.#expand(id, true)));
  }

  draw() {
    const { run, journal } = this.live;
    const hasEnded = run.finished_at && !journal.runsWith("may_finish").length;
    const now = Math.max(hasEnded ? Date.parse(run.finished_at) : Date.now(), journal.latest);
    const rows = rowsOf(journal, run.id, this.#expanded, now);
    const start = rows.reduce((earliest, row) => Math.min(earliest, row.from), now);
    const end = rows.reduce((latest, row) => Math.max(latest, row.to), start);
    const scale = timeScale(start, end, [...journal.spans, ...rows.flatMap((row) => row.work)]);
    const steps = rows.filter((row) => row.entry).length;
    this.#waterfall.show(rows, scale);
    this.#caption.textContent = steps
      ? `${plural(steps, "step")}${scale.isShortened ? " · long waits are drawn shorter" : ""}`
      : hasEnded
        ? "No steps"
        : "None so far";
    this.#nextError.hidden = !rows.some(isProblem);
    this.#describe();
  }

  async #expand(runId, isWanted) {
    const { journal } = this.live;
    this.#met.add(runId);
    if (isWanted && !journal.steps.has(runId)) {
      await journal.load(runId);
      journal.want(runId); // an event may have come while they were being read
      if (!this.live.run.finished_at) this.live.refresh();
    }
    this.#expanded[isWanted ? "add" : "delete"](runId);
  }

  #describe() {
    const [row, { journal, actions }] = [this.#waterfall.selected, this.live];
    if (!row) return;
    const { outcome, step, to, runId, spans } = row.entry ?? {};
    const incidents = runId && journal.activityOf(runId).incidents.length;
    const state = [row.key, outcome, step?.status, step?.child_usage, to, spans, incidents, actions?.fork.allowed];
    redraw(this.#detail, state, () => [h("h2", row.label), stepView(row, this.live)]);
    if (this.#opened?.isConnected) redraw(this.#opened, state, () => stepView(row, this.live));
  }

  #goToNextError() {
    const { rows, selected } = this.#waterfall;
    const from = rows.indexOf(selected);
    const next = rows.findIndex((row, index) => isProblem(row) && index > from);
    this.#waterfall.select(next < 0 ? rows.findIndex(isProblem) : next);
  }
}
