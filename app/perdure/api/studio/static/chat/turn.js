// One message and all that follows from it. Its events say what came in which order, and its steps how each call ended.
import { ApprovalCard } from "../inbox/card.js";
import { get } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { fileAddress } from "../lib/files.js";
import { inputText, oneLine } from "../lib/format.js";
import { coalesced } from "../lib/timing.js";
import { LiveRun } from "../runs/live-run.js";
import { problemView, redraw, requestView } from "../runs/parts.js";
import { messageView, relations, retryText, runLink, waitingLines } from "../runs/standing.js";
import { action } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { Markdown } from "../ui/markdown.js";
import { fileView } from "../ui/media.js";
import { outcomeBadge } from "../ui/outcome.js";
import { announce, notice } from "../ui/states.js";
import { steadily } from "../ui/steady.js";
import { valueView } from "../ui/values.js";
import { ToolCard } from "./tool-card.js";

export class Turn {
  /** @type {Api["RunEvent"][]} All but the pieces of streamed text. */
  events = [];
  #work = h("div.work");
  #files = h("div.files");
  #ending = h("div.notices");
  #places = new Map();
  #replies = new Map();
  #changed = new Set();
  #lastTexts = new Map();
  /** @type {Map<string, { show(entry: import("../runs/journal.js").Entry): void }>} */
  #calls = new Map();
  #cards = new Map();
  #unsure = new Set();
  /** @type {Map<string, Api["ModelRetryingEvent"] | Api["ToolRetryingEvent"]>} The calls that are being tried again. */
  #retries = new Map();
  #hasBegun = false;
  #isLatest = false;
  #announced;

  /**
   * @param {Api["Run"]} run
   * @param {import("./conversation.js").Conversation} chat
   */
  constructor(run, chat) {
    this.chat = chat;
    this.live = new LiveRun(run, chat.signal, { take: (events) => this.#take(events), draw: () => this.#draw() });
    this.live.wantsActions = false;
    this.#announced = run.finished_at;
    this.#places.set(run.id, this.#work);
    this.lookUpApprovals = coalesced(0, chat.signal, () => this.#lookUpApprovals());
    this.element = h(
      "div.turn",
      h("div.mine", h("span.unseen", "You said: "), requestView(run)),
      h("p.byline", h("strong", run.agent), runLink(run.id, "View run")),
      this.#work,
      this.#files,
      this.#ending,
    );
    this.#drawEnding();
  }

  begin() {
    if (!this.#hasBegun) this.live.follow();
    this.#hasBegun = true;
  }

  /** Only the last message is offered a way to go on. */
  set isLatest(isLatest) {
    if (isLatest === this.#isLatest) return;
    this.#isLatest = isLatest;
    this.#drawEnding();
    this.live.refresh();
  }

  /** Redraws the time that approvals have left. */
  tick() {
    for (const { card } of this.#cards.values()) if (card?.isPending) steadily(() => card.update(card.approval));
  }

  /** @param {Api["RunEvent"][]} events */
  #take(events) {
    steadily(() => {
      for (const event of events) this.#place(event);
      for (const reply of this.#changed) reply.view.show(reply.text);
      this.#changed.clear();
      this.chat.grew();
    });
    if (this.#unsure.size) this.lookUpApprovals();
    for (const event of events) if (event.type !== "model.delta") this.events.push(event);
    this.chat.took(this, events);
  }

  /** @param {Api["RunEvent"]} event */
  #place(event) {
    const place = this.#places.get(event.run_id) ?? this.#work;
    const key = `${event.run_id}/${"step" in event ? event.step : "output"}`;
    if (event.type.endsWith(".finished") || event.type === "model.failed") this.#retries.delete(key);
    switch (event.type) {
      case "model.started":
        return this.#say(key, place, () => "");
      case "model.delta":
        this.#retries.delete(key);
        return this.#say(key, place, (text) => text + event.text);
      case "model.finished":
        this.#lastTexts.set(event.run_id, event.text);
        return this.#say(key, place, () => event.text ?? "");
      case "model.retrying":
        this.#retries.set(key, event);
        return this.#say(key, place, () => "");
      case "tool.retrying":
        return this.#retries.set(key, event);
      case "tool.started":
      case "step.started":
      case "tool.finished":
      case "step.finished":
        this.live.journal.want(event.run_id);
        if ("child_run_id" in event && !this.#places.has(event.child_run_id)) return this.#handOff(key, event, place);
        if (this.#calls.has(key) || ("kind" in event && event.kind === "question")) return; // a question has its card
        return this.#addCall(key, place);
      case "node.started":
        return this.live.journal.want(event.run_id);
      case "run.queued":
        return event.resumed && this.#retries.clear();
      case "run.completed":
        if (event.output == null || event.output === this.#lastTexts.get(event.run_id)) return;
        if (typeof event.output === "string") return this.#say(key, place, () => event.output);
        return place.append(h("div.output", valueView(event.output)));
      default:
        if (event.type.startsWith("approval.") && "approval_id" in event)
          this.#ask(event.approval_id, event.run_id, place);
    }
  }

  #say(key, place, change) {
    const reply = this.#replies.get(key) ?? { text: "", view: new Markdown(this.live.run.id) };
    this.#replies.set(key, reply);
    reply.text = change(reply.text);
    if (reply.text && !reply.view.element.parentNode) place.append(reply.view.element);
    this.#changed.add(reply);
  }

  #addCall(key, place) {
    const card = new ToolCard();
    this.#calls.set(key, card);
    place.append(card.element);
  }

  /** @param {Api["ToolStartedEvent"] | Api["StepStartedEvent"]} event */
  #handOff(key, event, place) {
    const [work, status, why] = [h("div.work"), h("span"), h("div")];
    this.#places.set(event.child_run_id, work);
    /** @param {import("../runs/journal.js").Entry} entry */
    const show = ({ outcome, step }) =>
      redraw(status, outcome, () => {
        put(why, outcome.tone === "danger" && notice("danger", step?.result ?? outcome.text));
        return !["finished", "waiting", "running"].includes(outcome.code) && outcomeBadge(outcome);
      });
    this.#calls.set(key, { show });
    // A plugin's sub-agent has a tool of its own.
    const { agent = "tool" in event ? event.tool : event.name, prompt } = Object(event.arguments);
    place.append(
      h(
        "section.handoff",
        h("p", icon("agent"), h("span", `${event.agent} hands off to `, h("strong", String(agent))), status),
        prompt && h("p.hint", oneLine(inputText(prompt), 300)),
        work,
        why,
      ),
    );
  }

  #ask(id, runId, place) {
    if (!this.#cards.has(id)) this.#cards.set(id, { slot: place.appendChild(h("div")) });
    this.#unsure.add(id);
    this.live.journal.want(runId);
  }

  async #lookUpApprovals() {
    for (const id of [...this.#unsure]) {
      this.#unsure.delete(id);
      const approval = await get("approvals/{approval_id}", { approval_id: id }).catch((error) => {
        this.#unsure.add(id);
        throw error;
      });
      const entry = this.#cards.get(id);
      steadily(() => {
        if (entry.card) return entry.card.update(approval);
        entry.card = new ApprovalCard(approval, { withConversation: false });
        entry.slot.append(entry.card.element);
        if (entry.card.isPending) announce(`${approval.agent} needs a decision.`);
        this.chat.grew();
      });
    }
  }

  #draw() {
    const { run, journal } = this.live;
    steadily(() => {
      for (const runId of journal.steps.keys())
        for (const entry of journal.entries(runId)) this.#calls.get(`${runId}/${entry.seq}`)?.show(entry);
      this.#drawFiles();
      this.#drawEnding();
      this.chat.arrange();
      this.chat.grew();
    });
    if (!run.finished_at || run.finished_at === this.#announced) return;
    this.#announced = run.finished_at;
    announce(
      run.status === "completed" ? `${run.agent} says: ${oneLine(run.output ?? "", 500)}` : this.#ending.textContent,
    );
  }

  #drawFiles() {
    const files = this.live.files.filter((file) => !file.name.startsWith("handoffs/"));
    const shownIn = (part) =>
      new Map([...part.querySelectorAll("[data-file]")].map((each) => [each.dataset.file, each]));
    const inText = shownIn(this.#work);
    const others = files.filter((file) => !inText.has(file.path));
    redraw(this.#files, others, () => others.map((file) => fileView(file.path)));
    // A browser keeps showing the bytes that it first got from an address, and a resumed run may rewrite its file.
    const shown = new Map([...inText, ...shownIn(this.#files)]);
    for (const file of files) {
      const address = new URL(fileAddress("media", file.path), document.baseURI);
      address.searchParams.set("written_at", file.written_at);
      const media = shown.get(file.path)?.querySelector("[src]");
      if (media && media.getAttribute("src") !== address.href) media.setAttribute("src", address.href);
    }
  }

  #drawEnding() {
    const { live } = this;
    const { run, journal, problem } = live;
    const wantsActions = this.#isLatest && ["failed", "cancelled"].includes(run.status);
    if (wantsActions && !live.wantsActions) live.refresh();
    live.wantsActions = wantsActions;
    const retry = wantsActions ? live.actions?.retry : null;
    const retries = run.finished_at ? [] : [...this.#retries.values()];
    const steps = [...journal.steps.values()].flat();
    const inDoubt = steps.filter(
      (step) => run.finished_at && !step.finished_at && ["may_finish", "cut_off"].includes(step.outcome.code),
    );
    const doubts = inDoubt.map(({ name, outcome }) => `${name}: ${outcome.text}`);
    const state = [
      run.status,
      run.error,
      run.waiting_for,
      run.rolled_back_by,
      retry,
      retries,
      doubts,
      problem?.message,
    ];
    redraw(this.#ending, state, () => [
      problemView(live),
      relations(run),
      doubts.map((text) => notice("warning", text)),
      retries.map((event) => notice("warning", retryText(event))),
      run.finished_at ? this.#stop(retry) : progress(run, retries.length > 0),
    ]);
  }

  /** @param {Api["RunAction"] | null} retry */
  #stop(retry) {
    const { status, error, agent, id } = this.live.run;
    if (status === "completed") return null;
    const [tone, text, verb] = !error
      ? ["plain", "Stopped.", "Resume"]
      : error.code === "max_iterations"
        ? ["warning", `${agent} has used all its turns, and has not finished.`, "Continue"]
        : ["danger", error.message, "Try again"];
    return [
      notice(tone, h("span", text), retry?.allowed && action("button.small", {}, () => this.live.resume(), verb)),
      retry?.message &&
        retry.code !== "nothing_to_do" &&
        h("p.hint", "It can't be resumed. ", messageView(retry.message, id), "."),
    ];
  }
}

/** @param {Api["Run"]} run */
function progress(run, isRetrying) {
  const told = ["approval", "sub_agent", "worker", ...(isRetrying ? ["timer", "outage"] : [])];
  const lines = waitingLines(
    run.waiting_for.filter(({ kind }) => !told.includes(kind)),
    run,
  );
  if (lines.length || isRetrying) return lines;
  const kinds = run.waiting_for.map(({ kind }) => kind);
  return h(
    "p.working",
    kinds.includes("approval")
      ? "Waiting for a decision"
      : kinds.includes("worker")
        ? "Waiting for a worker"
        : "Working",
  );
}
