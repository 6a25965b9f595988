// One run, kept up to date.
import { chatAddress, chatUser } from "../chat/saved.js";
import { ApprovalCard } from "../inbox/card.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { cost, count, duration, moment, sentence } from "../lib/format.js";
import { may } from "../lib/identity.js";
import { repeat } from "../lib/timing.js";
import { action, figures } from "../ui/controls.js";
import { confirmed } from "../ui/dialog.js";
import { markdown } from "../ui/markdown.js";
import { downloadLink } from "../ui/media.js";
import { notice } from "../ui/states.js";
import { steadily } from "../ui/steady.js";
import { labelled, valueView } from "../ui/values.js";
import { askToFork } from "./fork.js";
import { LiveRun } from "./live-run.js";
import { problemView, redraw, requestView } from "./parts.js";
import { askToRollBack, reportOf } from "./rollback.js";
import { messageView, relations, runLink, statusBadge, waitingLines } from "./standing.js";
import { Timeline } from "./timeline.js";

const TICK_MS = 1000; // time passes with no event to say so

/** @param {Place} place */
export async function runView(place, id) {
  const live = new LiveRun(await get("runs/{run_id}", { run_id: id }), place.signal, { draw });
  const timeline = new Timeline(live);
  const [status, controls] = [h("span", { role: "status" }), h("div.buttons.controls", { "data-decides": true })];
  const [notices, measures, exchange, approvals] = [h("div.notices"), h("div"), h("div.exchange"), h("div.stack")];
  const cards = new Map();

  async function draw() {
    const { run, actions, files } = live;
    await timeline.expandNewAgents();
    steadily(() => {
      redraw(status, [run.status, run.approvals.length > 0], () => statusBadge(run));
      redraw(controls, [run.finished_at, actions], () => controlsOf(live));
      redraw(notices, [run.waiting_for, run.rolled_back_by, actions, live.problem?.message], () => noticesOf(live));
      redraw(exchange, [run.finished_at, files], () => exchangeOf(live));
      for (const approval of run.approvals) {
        if (cards.has(approval.id)) cards.get(approval.id).update(approval);
        else
          approvals.append(
            cards.set(approval.id, new ApprovalCard(approval, { withConversation: false })).get(approval.id).element,
          );
      }
      tick();
    });
    if (live.problem) return;
    for (const [each, card] of cards)
      if (card.isPending && !run.approvals.some((approval) => approval.id === each)) await card.refresh();
  }

  function tick() {
    const pairs = measuresOf(live);
    redraw(measures, pairs, () => figures(pairs));
    timeline.draw();
  }

  await live.journal.load(id);
  await draw();
  live.refresh();
  live.follow();
  place.onChange(["runs"], async () => live.isStreaming || live.heard(await get("runs/{run_id}", { run_id: id })));
  repeat(TICK_MS, place.signal, () => (!live.run.finished_at || live.journal.runsWith("may_finish").length) && tick());
  const head = h(
    "div.heading.of-run",
    h("h1", live.run.rollback_of && "Rollback of ", live.run.agent),
    status,
    controls,
  );
  return h(
    "div.page.broad",
    trail(live.run),
    head,
    origin(live.run),
    notices,
    measures,
    exchange,
    approvals,
    timeline.element,
  );
}

/** @param {LiveRun} live */
function controlsOf(live) {
  const { run, actions } = live;
  const cancel = async () => {
    const effect = "It stops, with its sub-agents. A call that is under way may still take effect.";
    if (await confirmed("Cancel this run?", effect, "Cancel run")) await live.cancel();
  };
  if (!run.finished_at) return may("run") && action("button", {}, cancel, "Cancel run");
  return [
    actions?.rollback.allowed && action("button", {}, () => askToRollBack(run), "Roll back…"),
    actions?.fork.allowed && action("button", {}, () => askToFork(live), "Fork…"),
    actions?.retry.allowed && action("button.primary", {}, () => live.resume(), "Resume"),
  ];
}

/** @param {LiveRun} live */
function noticesOf(live) {
  const { run, actions } = live;
  /** @param {Api["RunAction"] | undefined} action */
  const whyNot = (action) =>
    action?.code && action.code !== "nothing_to_do" && [messageView(action.message, run.id), "."];
  const refused = Object.entries({ forked: whyNot(actions?.fork), "rolled back": whyNot(actions?.rollback) }).filter(
    ([, why]) => why,
  );
  // An approval has its card, and a sub-agent its row.
  const reasons = run.waiting_for.filter(({ kind }) => !["approval", "sub_agent"].includes(kind));
  return [
    problemView(live),
    relations(run),
    waitingLines(reasons, run),
    whyNot(actions?.retry) && notice("plain", h("strong", "It can't be resumed. "), whyNot(actions.retry)),
    refused.length > 0 &&
      h(
        "details",
        h("summary.hint", `Why it can't be ${refused.map(([verb]) => verb).join(" or ")}`),
        refused.map(([, why]) => h("p.hint", why)),
      ),
  ];
}

/** @param {Api["Run"]} run */
const trail = (run) =>
  h(
    "nav.trail",
    { "aria-label": "Breadcrumb" },
    h("a", { href: "#/runs" }, "Runs"),
    run.parent_id && runLink(run.parent_id, "Parent run"),
    h("span.code.clip", run.id),
  );

/** @param {Api["Run"]} run */
function origin(run) {
  const isInMyChat = may("run") && run.user_id === chatUser() && !run.parent_id && !run.rollback_of;
  return h(
    "p.muted",
    `Started by ${run.started_by}${run.user_id && run.user_id !== run.started_by ? ` for ${run.user_id}` : ""}, ${moment(run.created_at)}`,
    run.variant && ` · variant ${run.variant}`,
    " · ",
    h("a", { href: `#/runs?${new URLSearchParams({ session_id: run.session_id })}` }, "its session"),
    isInMyChat && [" · ", h("a", { href: chatAddress(run) }, "open in Chat")],
  );
}

/** @param {LiveRun} live */
function measuresOf({ run, journal }) {
  const end = run.finished_at ? Date.parse(run.finished_at) : Date.now();
  return [
    [run.finished_at ? "Took" : "So far", duration(end - Date.parse(run.created_at))],
    ["Tokens in", count(run.usage.input_tokens)],
    ["Tokens out", count(run.usage.output_tokens)],
    ["Cost", cost(run.usage)],
    ["Takeovers", count(journal.takeovers)],
  ];
}

/** @param {LiveRun} live */
function exchangeOf({ run, files }) {
  const error = run.error && notice("danger", h("strong", `${sentence(run.error.code)}. `), run.error.message);
  const report = reportOf(run);
  if (report) return h("div.card.report", h("h2", "Report"), error, report);
  const output = typeof run.output === "string" ? markdown(run.output, run.root_id) : valueView(run.output);
  const answer = [
    error,
    run.output != null && run.output !== "" ? output : !error && h("p.muted", run.finished_at ? "None." : "Not yet."),
    files.length > 0 &&
      h(
        "p.files",
        files.map((file) => downloadLink(file.path)),
      ),
  ];
  return [
    h("div.card", { tabindex: 0 }, labelled("Request", requestView(run))),
    h("div.card", { tabindex: 0 }, labelled("Answer", answer)),
  ];
}
