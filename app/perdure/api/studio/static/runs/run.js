// One run, kept up to date from its events.
import { ApprovalCard } from "../inbox/card.js";
import { steadily } from "../inbox/steady.js";
import { get, getAll, path, post, resumeRun } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { EventFeed } from "../lib/events.js";
import { cost, count, duration, moment, sentence } from "../lib/format.js";
import { may } from "../lib/identity.js";
import { asText } from "../lib/json.js";
import { coalesced, repeat } from "../lib/timing.js";
import { action, badge, figures } from "../ui/controls.js";
import { confirmed } from "../ui/dialog.js";
import { markdown } from "../ui/markdown.js";
import { downloadLink, inputView } from "../ui/media.js";
import { notice, toast } from "../ui/states.js";
import { labelled } from "../ui/values.js";
import { Journal } from "./journal.js";
import { Timeline } from "./timeline.js";

const REFRESH_MS = 400;
const TICK_MS = 5000; // time passes in a wait, with no event to say so

export async function runView(id, signal) {
  const journal = new Journal();
  const timeline = new Timeline(journal);
  const [head, measures, exchange, approvals] = [h("div.heading"), h("div"), h("div.exchange"), h("div.stack")];
  const cards = new Map();
  let run;
  let drawnStatus;

  async function load() {
    [run] = await Promise.all([get(path`runs/${id}`), journal.catchUp()]);
    const files = run.finished_at && run.status !== drawnStatus ? await getAll(path`runs/${id}/files`) : [];
    await timeline.show(run);
    steadily(() => draw(files));
    for (const [each, card] of cards)
      if (card.isPending && !run.approvals.some((approval) => approval.id === each)) await card.refresh();
  }

  function draw(files) {
    put(measures, figures(measuresOf(run, journal)));
    for (const approval of run.approvals) {
      if (cards.has(approval.id)) cards.get(approval.id).update(approval);
      else
        approvals.append(
          cards.set(approval.id, new ApprovalCard(approval, { withConversation: false })).get(approval.id).element,
        );
    }
    if (run.status === drawnStatus) return;
    drawnStatus = run.status;
    put(
      head,
      h("h1", run.agent),
      h("span", { role: "status" }, badge(run.status)),
      may("run") && !run.parent_id && control(),
    );
    put(exchange, exchangeOf(run, files));
  }

  function control() {
    if (run.status === "completed") return null;
    return run.finished_at
      ? action("button.primary", {}, resume, "Resume")
      : action("button", {}, cancel, "Cancel run");
  }

  async function cancel() {
    if (
      !(await confirmed(
        "Cancel this run?",
        "It stops, with its sub-agents. What it has done stays done, and it can be resumed.",
        "Cancel run",
      ))
    )
      return;
    await post(path`runs/${id}/cancel`);
    refresh();
  }

  async function resume() {
    await resumeRun(id);
    await following;
    following = follow();
  }

  const refresh = coalesced(REFRESH_MS, signal, load);
  const feed = new EventFeed(id, (events) => {
    const telling = events.filter((event) => event.type !== "model.delta");
    for (const event of telling) journal.note(event);
    if (telling.length) refresh();
  });
  const follow = () => feed.follow(signal).catch((error) => toast(error.message));

  await journal.load(id);
  await load();
  let following = follow();
  repeat(TICK_MS, signal, () => run.finished_at || refresh());
  return h("div.page.broad", trail(run), head, origin(run), measures, exchange, approvals, timeline.element);
}

const trail = (run) =>
  h(
    "nav.trail",
    { "aria-label": "Breadcrumb" },
    h("a", { href: "#/runs" }, "Runs"),
    run.parent_id && h("a", { href: path`#/runs/${run.parent_id}` }, "Parent run"),
    h("span.code.clip", run.id),
  );

function origin(run) {
  const session = h("a", { href: `#/runs?${new URLSearchParams({ session_id: run.session_id })}` }, "its session");
  return h(
    "p.muted",
    `Started by ${run.started_by}${run.user_id ? ` for ${run.user_id}` : ""}, ${moment(run.created_at)} · `,
    session,
  );
}

function measuresOf(run, journal) {
  const takeovers = [...journal.mishaps.values()].flat().filter((event) => event.type === "run.taken_over").length;
  return [
    [
      run.finished_at ? "Took" : "So far",
      duration((run.finished_at ? Date.parse(run.finished_at) : Date.now()) - Date.parse(run.created_at)),
    ],
    ["Tokens in", count(run.usage.input_tokens)],
    ["Tokens out", count(run.usage.output_tokens)],
    ["Cost", cost(run.usage)],
    ["Takeovers", count(takeovers)],
  ];
}

function exchangeOf(run, files) {
  const answer = [
    run.error && notice("danger", h("strong", `${sentence(run.error.code)}. `), run.error.message),
    run.output != null && run.output !== ""
      ? markdown(asText(run.output), run.root_id)
      : !run.error && h("p.muted", run.finished_at ? "None." : "Not yet."),
    files.length > 0 &&
      h(
        "p.files",
        files.map((file) => downloadLink(file.path)),
      ),
  ];
  return [
    h("div.card", { tabindex: 0 }, labelled("Request", inputView(run.input))),
    h("div.card", { tabindex: 0 }, labelled("Answer", answer)),
  ];
}
