// One session: its runs as the server lists them, and the messages that start new ones.
import { get, post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { isObject, same } from "../lib/json.js";
import { onChange } from "../lib/live.js";
import { coalesced, repeat } from "../lib/timing.js";
import { randomId } from "../runs/ids.js";
import { typedJson } from "../runs/standing.js";
import { action } from "../ui/controls.js";
import { empty, notice, toast } from "../ui/states.js";
import { Composer } from "./composer.js";
import { Follower } from "./follower.js";
import { tellSession } from "./presence.js";
import { chatUser, save, saved } from "./saved.js";
import { Turn } from "./turn.js";

const TICK_MS = 20_000;
const RUNS_AT_ONCE = 20;

export class Conversation {
  /** @type {Turn[]} The oldest first. */
  #turns = [];
  /** @type {Turn | undefined} The one that the panels beside the thread show. */
  #current;
  #earlierCursor = null;
  #earlier = action("button.small.more", { hidden: true }, () => this.#readEarlier(), "Show earlier messages");
  #state = h("div.state");

  /**
   * @param {import("./saved.js").Chat} chat
   * @param {Api["Agent"]} agent
   * @param {Api["Pipeline"]} pipeline
   * @param {(input: unknown) => boolean} clearDraft It clears whichever composer is shown, and says if there was one.
   */
  constructor(chat, agent, pipeline, panels, signal, clearDraft) {
    this.clearDraft = clearDraft;
    this.chat = chat;
    this.agent = agent;
    this.pipeline = pipeline;
    this.panels = panels;
    this.signal = signal;
    this.thread = h(
      "div.thread",
      { tabindex: 0, role: "region", "aria-label": "Conversation" },
      this.#earlier,
      this.#state,
    );
    this.follower = new Follower(this.thread);
    this.composer = new Composer(agent, {
      send: (input) => this.#send(input),
      stop: () => this.#current?.live.cancel(),
    });
    this.sync = coalesced(0, signal, () => this.#readLatest());
    this.sync();
    onChange(["runs"], signal, this.sync);
    repeat(TICK_MS, signal, () => this.#current?.tick());
    const { unconfirmed } = saved();
    if (unconfirmed?.body.session_id === chat.session_id)
      this.#start(unconfirmed).catch((error) => toast(error.message));
  }

  grew() {
    if (!this.thread.querySelector(".deciding")) this.follower.keepUp();
  }

  /**
   * @param {Turn} turn
   * @param {Api["RunEvent"][]} events
   */
  took(turn, events) {
    this.panels.log.take(events);
    if (turn === this.#current) for (const event of events) this.panels.graph.take(event);
  }

  /** A session's runs take turns, so only the first unfinished one needs a stream. */
  arrange() {
    const unfinished = this.#turns.find((turn) => !turn.live.run.finished_at);
    const current = unfinished ?? this.#turns.at(-1);
    for (const turn of this.#turns) {
      turn.isLatest = turn === this.#turns.at(-1);
      if (turn === current || turn.live.run.finished_at) turn.begin();
    }
    if (current !== this.#current) {
      this.#current = current;
      this.panels.graph.rest();
      for (const event of current.events) this.panels.graph.take(event);
    }
    this.panels.tracker.show(current.live.journal.entries(current.live.run.id));
    this.composer.isBusy = Boolean(unfinished);
  }

  #page(cursor) {
    return get("runs", { session_id: this.chat.session_id, user_id: chatUser(), limit: RUNS_AT_ONCE, cursor });
  }

  async #readLatest() {
    const page = await this.#page().catch((error) => {
      const again = action("button.small", {}, this.sync, "Load again");
      put(this.#state, notice("warning", h("span", `This chat is not up to date. ${error.message}`), again));
      throw error;
    });
    if (!this.#turnOf(page.data.at(-1))) this.#setEarlier(page.next_cursor);
    this.#add(page.data);
    put(this.#state, !this.#turns.length && this.#welcome());
  }

  async #readEarlier() {
    const page = await this.#page(this.#earlierCursor);
    this.thread.focus({ preventScroll: true });
    this.#setEarlier(page.next_cursor);
    this.#add(page.data);
  }

  #setEarlier(cursor) {
    this.#earlierCursor = cursor;
    this.#earlier.hidden = !cursor;
  }

  #turnOf(run) {
    return this.#turns.find((turn) => turn.live.run.id === run?.id);
  }

  /** @param {Api["Run"][]} runs The newest first. */
  #add(runs) {
    // Another app's session of the same name is another conversation.
    for (const run of runs.filter((each) => (each.app_id ?? "") === (this.chat.app_id ?? "")).toReversed()) {
      const known = this.#turnOf(run);
      if (known) {
        known.live.heard(run);
        continue;
      }
      const turn = new Turn(run, this);
      const next = this.#turns.find((other) => Date.parse(other.live.run.created_at) > Date.parse(run.created_at));
      this.#turns.splice(next ? this.#turns.indexOf(next) : this.#turns.length, 0, turn);
      (next?.element ?? this.#state).before(turn.element);
    }
    if (this.#turns.length) this.arrange();
    this.grew();
  }

  #welcome() {
    const { name, description, kind } = this.agent;
    if (kind === "model")
      return empty(
        "chat",
        `Talk to ${name}`,
        description || "Its tool calls, hand-offs and approvals appear here as they happen.",
      );
    const welcome = empty("runs", `Start ${name}`, `${description} This is a ${kind}. Give it text, or a JSON object.`);
    const reuse = async () => {
      const [latest] = (await get("runs", { agent: name, limit: RUNS_AT_ONCE })).data.filter((run) => !run.rollback_of);
      if (!latest) throw new Error(`${name} has no earlier run.`);
      this.composer.write(latest.input);
    };
    welcome.append(action("button.small", {}, reuse, "Copy the input of its latest run"));
    return welcome;
  }

  #send(typed) {
    const { stateful, improve, unconfirmed } = saved();
    const isJson = this.agent.kind !== "model" && typeof typed === "string" && typed.trimStart().startsWith("{");
    const { session_id, app_id } = this.chat;
    const body = {
      agent: this.agent.name,
      input: isJson ? typedJson(typed, "The input") : typed,
      stream: true,
      improve,
      user_id: chatUser(),
      app_id,
      session_id,
      max_turns: stateful ? this.pipeline.max_turns : 0,
    };
    return this.#start(same(unconfirmed?.body, body) ? unconfirmed : { body, key: randomId() }, typed);
  }

  /** The request is saved first, with its key, so that a reload or a retry neither loses nor repeats it. */
  async #start(request, typed = isObject(request.body.input) ? saved().draft : request.body.input) {
    save({ unconfirmed: request });
    const run = await post("runs", request.body, { headers: { "Idempotency-Key": request.key } }).catch((error) => {
      if (!error.isPassing) save({ unconfirmed: null });
      throw error;
    });
    // The draft follows the person to another chat, where it must not wait to be sent a second time.
    if (this.clearDraft(typed) && saved().unconfirmed?.key === request.key) save({ unconfirmed: null });
    if (this.signal.aborted) return;
    if (saved().spokenIn?.session_id !== run.session_id) tellSession("leave");
    save({ spokenIn: this.chat });
    put(this.#state);
    this.#add([run]);
    this.follower.keepUp({ always: true });
  }
}
