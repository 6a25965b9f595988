// Starts a chat's runs and follows them, one stream at a time, for the thread and the panels beside it.
import { steadily } from "../inbox/steady.js";
import { get, path, post, resumeRun } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { EventFeed } from "../lib/events.js";
import { me } from "../lib/identity.js";
import { same } from "../lib/json.js";
import { repeat } from "../lib/timing.js";
import { empty, toast } from "../ui/states.js";
import { Composer } from "./composer.js";
import { Follower } from "./follower.js";
import { randomId, save, saved } from "./saved.js";
import { Turn } from "./turn.js";

const TICK_MS = 20_000;

export class Conversation {
  seenFiles = new Set();
  #turn = null;
  #feed = null;

  constructor(agent, pipeline, { graph, tracker, log }, signal) {
    Object.assign(this, { agent, pipeline, graph, tracker, log, signal });
    this.welcome = empty(
      "chat",
      `Talk to ${agent.name}`,
      agent.description || "Its tool calls, hand-offs and approvals appear here as they happen.",
    );
    this.thread = h(
      "div.thread",
      { tabindex: 0, role: "region", "aria-label": "Conversation" },
      !saved().runs.length && this.welcome,
    );
    this.follower = new Follower(this.thread);
    this.composer = new Composer(agent.name, agent.accepted_inputs, {
      send: (input) => this.#send(input),
      stop: () => this.#stop(),
    });
    repeat(TICK_MS, signal, () => this.#turn?.tick());
    this.#restore().catch((error) => toast(error.message));
  }

  grew() {
    if (!this.thread.querySelector(".deciding")) this.follower.keepUp();
  }

  async resume(turn) {
    await resumeRun(turn.run.id);
    this.#follow();
  }

  async #restore() {
    for (const { id } of saved().runs) {
      if (this.signal.aborted) return;
      this.composer.isBusy = true;
      try {
        await this.#show(await get(path`runs/${id}`));
      } catch (error) {
        if (error.status !== 404) throw error;
        save({ runs: saved().runs.filter((run) => run.id !== id) }); // it has been erased
      } finally {
        this.composer.isBusy = false;
      }
    }
    if (saved().unconfirmed && !this.signal.aborted) await this.#start(saved().unconfirmed);
  }

  #send(input) {
    const { sessionId, stateful, improve, unconfirmed } = saved();
    const session = stateful && { session_id: sessionId, max_turns: this.pipeline.max_turns };
    const body = { agent: this.agent.name, input, stream: true, improve, user_id: me.user_id ?? me.name, ...session };
    return this.#start(same(unconfirmed?.body, body) ? unconfirmed : { body, key: randomId() });
  }

  /** The request is saved first, with its key, so that a reload or a retry neither loses nor repeats it. */
  async #start(request) {
    save({ unconfirmed: request });
    const run = await post("runs", request.body, { headers: { "Idempotency-Key": request.key } }).catch((error) => {
      if (!error.isPassing) save({ unconfirmed: null });
      throw error;
    });
    if (this.signal.aborted) return;
    save({
      unconfirmed: null,
      runs: [...saved().runs, { id: run.id, session_id: run.session_id, user_id: run.user_id }],
    });
    this.composer.clear(request.body.input);
    this.#show(run);
  }

  #stop() {
    return this.#turn && post(path`runs/${this.#turn.run.id}/cancel`);
  }

  #show(run) {
    const turn = new Turn(run, this);
    this.#turn?.supersede();
    this.#turn = turn;
    this.#feed = new EventFeed(run.id, (events) => this.#take(turn, events));
    this.graph.rest();
    this.tracker.rest();
    this.welcome.remove();
    this.thread.append(turn.element);
    this.follower.keepUp({ always: true });
    return this.#follow();
  }

  async #follow() {
    this.composer.isBusy = true;
    try {
      await this.#feed.follow(this.signal);
      if (!this.signal.aborted) await this.#turn.showFiles();
    } catch (error) {
      toast(error.message);
    }
    this.composer.isBusy = false;
  }

  #take(turn, events) {
    steadily(() => {
      turn.take(events);
      this.grew();
    });
    for (const event of events) {
      this.graph.take(event);
      this.tracker.take(event);
    }
    this.tracker.draw();
    this.log.take(events);
  }
}
