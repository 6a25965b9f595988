// A tool call in the conversation. It opens to show all of its input and output.
import { get, path } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { argumentsLine } from "../lib/format.js";
import { badge, disclosure } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { labelled, longText, valueView } from "../ui/values.js";

export class ToolCard {
  #status = h("span", badge("running"));
  #isOpen = true;

  constructor(event) {
    this.event = event;
    const summary = [
      icon("tool"),
      h("span.clip", h("strong", event.tool), " ", h("span.muted", argumentsLine(event.arguments))),
      this.#status,
    ];
    this.element = disclosure("details.tool", summary, () => this.#detail());
  }

  take(event) {
    this.#isOpen = event.type !== "tool.finished";
    put(
      this.#status,
      this.#isOpen
        ? badge("running")
        : event.ran === false
          ? badge("cancelled", "Not run")
          : event.is_error
            ? badge("failed")
            : badge("completed", "Done"),
    );
    this.element.refill();
  }

  stop() {
    if (this.#isOpen) put(this.#status, badge("cancelled", "Cut off"));
  }

  /** An event has only the start of a result. */
  async #detail() {
    const { run_id, step: seq } = this.event;
    const { data } = await get(path`runs/${run_id}/steps`, { cursor: seq - 1, limit: 1 });
    const step = data.find((each) => each.seq === seq) ?? this.event;
    return h(
      "div.stack",
      labelled("Input", valueView(step.arguments ?? {})),
      step.result != null && labelled("Output", longText(step.result)),
    );
  }
}
