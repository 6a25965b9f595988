// All that is known of one row of the waterfall.

import { describe } from "../chat/log.js";
import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { argumentsLine, cost, count, duration, moment } from "../lib/format.js";
import { badge, figures } from "../ui/controls.js";
import { inputView } from "../ui/media.js";
import { notice } from "../ui/states.js";
import { labelled, longText, valueView } from "../ui/values.js";

const calls = (steps) =>
  h(
    "ul.calls",
    steps.map((step) => h("li.code", `${step.name}(${argumentsLine(step.arguments)})`)),
  );

export function stepView(row, journal, run) {
  if (row.kind === "takeover") {
    return h(
      "p",
      `At ${moment(row.from)}, the worker `,
      h("code", row.event.from_worker),
      " was found to have stopped. Another went on from the last finished step.",
    );
  }
  if (row.kind === "parallel")
    return h(
      "div.stack",
      h("p", "The model asked for these in one turn."),
      calls(row.members.map((member) => member.step)),
    );
  const { step, runId, wait } = row;
  const steps = journal.steps.get(runId);
  const mishaps = (journal.mishaps.get(runId) ?? []).filter((event) => event.step === step.seq);
  const measures = [
    ["Took", duration(row.to - row.from)],
    wait && ["Waited for a person", duration(wait.to - wait.from)],
    step.usage && ["Tokens in", count(step.usage.input_tokens)],
    step.usage && ["Tokens out", count(step.usage.output_tokens)],
    step.usage && ["Cost", cost(step.usage)],
  ];
  return h(
    "div.stack",
    h("p.hint", badge(row.hasFailed ? "failed" : step.status), ` Step ${step.seq} · ${moment(row.from)}`),
    figures(measures.filter(Boolean)),
    step.error && notice("danger", step.error),
    mishaps.map((event) => notice("warning", `${event.type}: ${describe(event)}`)),
    step.kind === "tool" ? toolParts(step) : modelParts(step, steps, runId === run.id && run),
  );
}

function toolParts(step) {
  return [
    step.arguments != null && labelled("Input", valueView(step.arguments)),
    step.result != null && labelled(step.is_error ? "Error" : "Output", longText(step.result)),
    step.child_run_id && h("a", { href: path`#/runs/${step.child_run_id}` }, "Open the sub-agent's run"),
  ];
}

function modelParts(step, steps, run) {
  const previous = steps.findLast((other) => other.kind === "model" && other.seq < step.seq);
  const results = previous ? steps.filter((other) => other.turn === previous.seq) : [];
  const asked = steps.filter((other) => other.turn === step.seq);
  return [
    !previous && run && labelled("Input", inputView(run.input)),
    results.length > 0 &&
      labelled(
        "New input",
        results.map((each) => [h("p.hint", `From ${each.name}`), longText(each.result ?? "")]),
      ),
    step.message?.reasoning_content && labelled("Reasoning", longText(step.message.reasoning_content)),
    step.message?.content && labelled("Output", longText(step.message.content)),
    asked.length > 0 && labelled("Calls", calls(asked)),
  ];
}
