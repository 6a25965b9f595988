// The conversation that led to an approval.
import { get, getAll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { argumentsLine, inputText, oneLine } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { disclosure } from "../ui/controls.js";
import { markdown } from "../ui/markdown.js";
import { inputView } from "../ui/media.js";

const EARLIER_RUNS = 5;
const LATEST_STEPS = 20;

/**
 * The request stands on one line from the start, so that its arrival moves nothing.
 * @param {Api["Approval"]} approval
 */
export function conversation(approval) {
  const request = h("span.clip.muted");
  const details = disclosure("details.conversation", [h("span", "Conversation"), request], () => transcript(approval));
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    const run = await runOf(approval.root_id).catch(() => null); // opening it shows the failure
    if (run) request.textContent = `“${oneLine(inputText(run.input))}”`;
  });
  observer.observe(details);
  return details;
}

const runOf = (run_id) => get("runs/{run_id}", { run_id });

/** @param {Api["Approval"]} approval */
async function transcript(approval) {
  const { session_id, user_id, app_id, root_id, run_id, step } = approval;
  const skipped = Math.max(0, step - LATEST_STEPS);
  const [root, session, own, steps, rootSteps] = await Promise.all([
    runOf(root_id),
    get("runs", { session_id, user_id, app_id }),
    run_id === root_id ? null : runOf(run_id),
    getAll("runs/{run_id}/steps", { run_id, cursor: String(skipped) }),
    run_id === root_id ? /** @type {Api["Step"][]} */ ([]) : getAll("runs/{run_id}/steps", { run_id: root_id }),
  ]);
  // Another user may have a session of the same name.
  const earlier = session.data.filter(
    (run) =>
      run.user_id === user_id && run.app_id === app_id && Date.parse(run.created_at) < Date.parse(root.created_at),
  );
  /** @param {Api["Run"]} run */
  const said = (run) => line(run.user_id ?? run.started_by, inputView(run.input));
  return h(
    "ol.transcript",
    earlier.length > EARLIER_RUNS && line("", h("p.hint", "Earlier messages are left out.")),
    earlier
      .slice(0, EARLIER_RUNS)
      .reverse()
      .map((run) => [said(run), run.output != null && line(run.agent, markdown(asText(run.output), run.id))]),
    said(root),
    rootSteps
      .filter((each) => Date.parse(each.finished_at) <= Date.parse(own.created_at))
      .slice(-LATEST_STEPS)
      .map((each) => stepLine(root.agent, root_id, each)),
    own && line(`to ${own.agent}`, inputView(own.input)),
    skipped > 0 && line("", h("p.hint", "Earlier steps are on the run's page.")),
    steps.filter((each) => each.seq < step).map((each) => stepLine(approval.agent, root_id, each)),
  );
}

/** @param {Api["Step"]} step */
function stepLine(agent, rootId, step) {
  if (step.kind === "model")
    return step.message?.content ? line(agent, markdown(asText(step.message.content), rootId)) : null;
  return (
    step.kind === "tool" &&
    line(
      step.outcome.code === "finished" ? "used" : step.outcome.label,
      h("p.code", `${step.name}(${argumentsLine(step.arguments)})`),
      step.result && h("p.hint", oneLine(step.result, 400)),
    )
  );
}

const line = (who, ...content) => h("li", h("span.speaker", who), h("div", content));
