// The waterfall, with the chosen step beside it or, on a narrow screen, over it.
import { h, put } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { same } from "../lib/json.js";
import { openDialog } from "../ui/dialog.js";
import { toast } from "../ui/states.js";
import { stepView } from "./step.js";
import { Waterfall } from "./waterfall.js";

const EXPANDED_UNASKED = 8;
const LEGEND = { model: "Model", tool: "Tool", agent: "Sub-agent", wait: "Waiting", failed: "Error" };

export class Timeline {
  #expanded = new Set();
  #met = new Set();
  #caption = h("p.hint");
  #detail = h(
    "aside.card.detail",
    { "aria-label": "Chosen step" },
    h("p.muted", "Choose a step to see what went in and what came out."),
  );
  #detailed = null;
  #nextError = h("button.small", { onclick: () => this.#goToNextError() }, "Next error");
  #waterfall = new Waterfall({
    select: (row) => this.#describe(row),
    open: (row) => this.#detail.offsetParent || openDialog(row.label, stepView(row, this.journal, this.run)),
    expand: (row, isWanted) =>
      this.#expand(row.step.child_run_id, isWanted).then(
        () => this.#draw(),
        (error) => toast(error.message),
      ),
    isExpanded: (row) => this.#expanded.has(row.step.child_run_id),
  });

  constructor(journal) {
    this.journal = journal;
    const legend = h(
      "ul.legend",
      { "aria-hidden": "true" },
      Object.entries(LEGEND).map(([kind, name]) => h("li", { "data-kind": kind }, name)),
    );
    const bar = h("header", h("h2", "Timeline"), this.#caption, this.#nextError);
    this.element = h("div.timeline", h("section.card.flush", bar, this.#waterfall.element, legend), this.#detail);
  }

  async show(run) {
    this.run = run;
    const children = [...this.journal.steps.values()].flat().flatMap((step) => step.child_run_id ?? []);
    const unmet = children.filter((id) => !this.#met.has(id)).slice(0, Math.max(0, EXPANDED_UNASKED - this.#met.size));
    await Promise.all(unmet.map((id) => this.#expand(id, true)));
    this.#draw();
  }

  async #expand(runId, isWanted) {
    if (isWanted && !this.journal.steps.has(runId)) await this.journal.load(runId);
    this.#met.add(runId);
    this.#expanded[isWanted ? "add" : "delete"](runId);
  }

  #draw() {
    const now = this.run.finished_at ? Date.parse(this.run.finished_at) : Date.now();
    const rows = this.journal.rows(this.run.id, this.#expanded, now);
    const steps = rows.filter((row) => row.step).length;
    this.#waterfall.show(rows);
    this.#caption.textContent = steps
      ? `${plural(steps, "step")}${this.#waterfall.scale.isShortened ? " · long waits are drawn shorter" : ""}`
      : "None so far";
    this.#nextError.hidden = !rows.some((row) => row.hasFailed);
    if (this.#waterfall.selected) this.#describe(this.#waterfall.selected);
  }

  #describe(row) {
    const state = [row.key, row.step?.status, row.wait?.from, this.journal.mishaps.get(row.runId)?.length];
    if (same(state, this.#detailed)) return; // someone may be reading or selecting it
    this.#detailed = state;
    put(this.#detail, h("h2", row.label), stepView(row, this.journal, this.run));
  }

  #goToNextError() {
    const { rows, selected } = this.#waterfall;
    const from = rows.indexOf(selected);
    const next = rows.findIndex((row, index) => row.hasFailed && index > from);
    this.#waterfall.select(next < 0 ? rows.findIndex((row) => row.hasFailed) : next);
  }
}
