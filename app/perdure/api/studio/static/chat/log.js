// The live event log, with totals.
import { h, put } from "../lib/dom.js";
import { argumentsLine, clock, cost, count, oneLine, tokens } from "../lib/format.js";
import { figures } from "../ui/controls.js";
import { Follower } from "./follower.js";

const MOST_LINES = 300;

/** @param {Api["RunEvent"]} event */
export function describe(event) {
  if ("error" in event) return oneLine(typeof event.error === "string" ? event.error : event.error.message);
  switch (event.type) {
    case "model.finished":
      return [`${count(tokens(event.usage))} tokens`, event.tools?.join(", ")].filter(Boolean).join(" → ");
    case "tool.started":
      return `${event.tool}(${argumentsLine(event.arguments)})`;
    case "tool.finished":
      return `${event.tool}: ${oneLine(event.result)}`;
    case "run.waiting":
      return `for ${event.for.join(", ")}`;
  }
  // An approval's status is left out: "It happened" has the status `rejected`.
  if ("approval_id" in event && "tool" in event)
    return [event.tool, "vote" in event && `by ${event.vote.principal}`].filter(Boolean).join(" ");
  return oneLine(["model", "node", "name", "reason", "from_worker"].map((name) => event[name]).find(Boolean) ?? "");
}

export class EventLog {
  #totals = h("div");
  #lines = h("ol.events", { tabindex: 0, "aria-label": "Events" });
  #follower = new Follower(this.#lines);
  #calls = new Set();
  #sum = { models: 0, input_tokens: 0, output_tokens: 0, cost_usd: 0, unpriced_calls: 0 };

  element = h(
    "section.log",
    { "aria-label": "Event log" },
    h("h2", "Events"),
    this.#totals,
    this.#lines,
    h("p.hint.idle", "What the agents do appears here as it happens."),
  );

  constructor() {
    this.take([]);
  }

  /** @param {Api["RunEvent"][]} events */
  take(events) {
    const sum = this.#sum;
    for (const event of events) {
      if (event.type === "model.finished") sum.models++;
      if (event.type === "tool.started") this.#calls.add(`${event.run_id}/${event.step}`);
      for (const name of ["input_tokens", "output_tokens", "cost_usd", "unpriced_calls"])
        sum[name] += ("usage" in event && event.usage[name]) || 0;
    }
    put(
      this.#totals,
      figures([
        ["Model calls", count(sum.models)],
        ["Tool calls", count(this.#calls.size)],
        ["Tokens", count(tokens(sum))],
        ["Cost", cost(sum)],
      ]),
    );
    // A chat's runs are read side by side, so an earlier run's events may come after a later one's.
    for (const event of events.filter(({ type }) => type !== "model.delta").slice(-MOST_LINES)) {
      let before = this.#lines.lastElementChild;
      while (before && Number(before.getAttribute("data-at")) > Date.parse(event.at))
        before = before.previousElementSibling;
      this.#lines.insertBefore(line(event), before ? before.nextSibling : this.#lines.firstChild);
    }
    while (this.#lines.children.length > MOST_LINES) this.#lines.firstChild.remove();
    this.#follower.keepUp();
  }
}

/** @param {Api["RunEvent"]} event */
function line(event) {
  const subject = event.type.split(".")[0];
  const kind =
    "error" in event || ("is_error" in event && event.is_error)
      ? "failed"
      : ({ approval: "wait", run: "parallel" }[subject] ?? subject);
  return h(
    "li",
    { "data-kind": kind, "data-at": Date.parse(event.at) },
    h("span.what", h("strong", event.type), h("span.clip", event.agent), h("time", clock(event.at))),
    h("span.clip", describe(event)),
  );
}
