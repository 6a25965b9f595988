// The steps that the orchestrator has taken for the latest message.
import { h, put } from "../lib/dom.js";
import { icon } from "../ui/icons.js";

const MOST_STEPS = 30;
const ICONS = { running: "next", waiting: "clock", done: "check", failed: "close" };

export class StepTracker {
  #steps = new Map();
  #list = h("ol.tracker", { "aria-label": "Steps" });

  element = h("div", { hidden: true }, h("h2", "Steps"), this.#list);

  rest() {
    this.#steps.clear();
    this.draw();
  }

  take(event) {
    if (event.parents.length) return;
    const [subject, what] = event.type.split(".");
    const key = event.node ?? event.step;
    if (event.type === "approval.requested")
      this.#steps.set(key, { label: event.tool ?? "Question", state: "waiting" });
    if (["tool", "node"].includes(subject) && what === "started") {
      this.#steps.set(key, {
        label: event.child_run_id ? `Ask ${event.arguments.agent ?? event.tool}` : (event.tool ?? event.node),
        state: "running",
      });
    }
    if (["tool", "node"].includes(subject) && what === "finished") {
      this.#steps.set(key, {
        label: event.tool ?? event.node,
        ...this.#steps.get(key),
        state: event.is_error ? "failed" : "done",
      });
    }
    if (["run.cancelled", "run.failed"].includes(event.type))
      for (const step of this.#steps.values()) if (step.state !== "done") step.state = "failed";
  }

  draw() {
    this.element.hidden = this.#steps.size === 0;
    const shown = [...this.#steps.values()].slice(-MOST_STEPS);
    put(
      this.#list,
      shown.map(({ label, state }) =>
        h("li", { "data-state": state }, icon(ICONS[state]), h("span.clip", label), h("span.unseen", `, ${state}`)),
      ),
    );
  }
}
