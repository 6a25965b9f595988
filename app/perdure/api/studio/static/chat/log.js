// The live event log, with totals.
import { h, put } from "../lib/dom.js";
import { argumentsLine, clock, cost, count, oneLine, tokens } from "../lib/format.js";
import { figures } from "../ui/controls.js";
import { Follower } from "./follower.js";

const MOST_LINES = 300;

export function describe(event) {
  const [subject, what] = event.type.split(".");
  if (event.error) return oneLine(event.error.message ?? event.error);
  if (event.type === "model.finished")
    return [`${count(tokens(event.usage))} tokens`, event.tools?.join(", ")].filter(Boolean).join(" → ");
  if (event.type === "tool.started") return `${event.tool}(${argumentsLine(event.arguments)})`;
  if (event.type === "tool.finished") return `${event.tool}: ${oneLine(event.result)}`;
  if (subject === "approval")
    return [event.tool, what === "requested" ? null : event.status, event.vote && `by ${event.vote.principal}`]
      .filter(Boolean)
      .join(" ");
  if (event.type === "run.waiting") return `for ${event.for.join(", ")}`;
  return oneLine(event.model ?? event.node ?? event.name ?? event.reason ?? event.from_worker ?? "");
}

export class EventLog {
  #totals = h("div");
  #lines = h("ol.events", { tabindex: 0, "aria-label": "Events" });
  #follower = new Follower(this.#lines);
  #sum = { models: 0, tools: 0, input_tokens: 0, output_tokens: 0, cost_usd: 0, unpriced_calls: 0 };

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

  take(events) {
    const sum = this.#sum;
    for (const event of events) {
      if (event.type === "model.finished") sum.models++;
      if (event.type === "tool.finished") sum.tools++;
      for (const name of ["input_tokens", "output_tokens", "cost_usd", "unpriced_calls"])
        sum[name] += event.usage?.[name] ?? 0;
    }
    put(
      this.#totals,
      figures([
        ["Model calls", count(sum.models)],
        ["Tool calls", count(sum.tools)],
        ["Tokens", count(tokens(sum))],
        ["Cost", cost(sum)],
      ]),
    );
    this.#lines.append(
      ...events
        .filter((event) => event.type !== "model.delta")
        .slice(-MOST_LINES)
        .map(line),
    );
    while (this.#lines.children.length > MOST_LINES) this.#lines.firstChild.remove();
    this.#follower.keepUp();
  }
}

function line(event) {
  const subject = event.type.split(".")[0];
  const kind = event.error || event.is_error ? "failed" : ({ approval: "wait", run: "parallel" }[subject] ?? subject);
  return h(
    "li",
    { "data-kind": kind },
    h("span.what", h("strong", event.type), h("span.clip", event.agent), h("time", clock(event.at))),
    h("span.clip", describe(event)),
  );
}
