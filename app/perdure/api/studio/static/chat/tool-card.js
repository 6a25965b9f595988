// A call in the conversation. It opens to show all of its input and output.
import { h, put } from "../lib/dom.js";
import { same } from "../lib/json.js";
import { noteOf, titleOf } from "../runs/journal.js";
import { callParts } from "../runs/step.js";
import { disclosure } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { outcomeBadge } from "../ui/outcome.js";

export class ToolCard {
  #title = h("span.clip");
  #status = h("span");
  /** @type {import("../runs/journal.js").Entry | null} */
  #entry = null;

  element = disclosure("details.tool", [icon("tool"), this.#title, this.#status], () => {
    const { outcome } = this.#entry;
    return h("div.stack", outcome.text ? h("p", outcome.text) : null, callParts(this.#entry));
  });

  constructor() {
    this.element.hidden = true;
  }

  /** @param {import("../runs/journal.js").Entry} entry */
  show(entry) {
    const stateOf = (each) => [each?.outcome, each?.step?.status];
    if (same(stateOf(entry), stateOf(this.#entry))) return;
    this.#entry = entry;
    put(this.#title, h("strong", titleOf(entry)), " ", h("span.muted", noteOf(entry)));
    put(this.#status, outcomeBadge(entry.outcome));
    this.element.hidden = false;
    this.element.refill();
  }
}
