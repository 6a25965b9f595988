// The steps that the agent has taken for the latest message.
import { h } from "../lib/dom.js";
import { titleOf } from "../runs/journal.js";
import { redraw } from "../runs/parts.js";
import { icon } from "../ui/icons.js";

const MOST_STEPS = 30;
const ICONS = { active: "next", warning: "clock", success: "check", danger: "close", neutral: "parallel" };

export class StepTracker {
  #list = h("ol.tracker", { "aria-label": "Steps" });

  element = h("div", { hidden: true }, h("h2", "Steps"), this.#list);

  /** @param {import("../runs/journal.js").Entry[]} entries */
  show(entries) {
    const shown = entries
      .filter(({ kind }) => !["model", "summary"].includes(kind))
      .slice(-MOST_STEPS)
      .map((entry) => ({ title: `${entry.childId ? "Ask " : ""}${titleOf(entry)}`, ...entry.outcome }));
    this.element.hidden = !shown.length;
    redraw(this.#list, shown, () =>
      shown.map(({ title, tone, code, label }) =>
        h(
          "li",
          { "data-tone": tone },
          icon(ICONS[tone]),
          h("span", title, h(code === "finished" || tone === "active" ? "span.unseen" : "span.hint", ` ${label}`)),
        ),
      ),
    );
  }
}
