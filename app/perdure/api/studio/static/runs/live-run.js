// Keeps one run up to date, for its page and for its turn in Chat: its record, steps, files and possible actions.
import { get, getAll, post } from "../lib/api.js";
import { EventFeed } from "../lib/events.js";
import { may } from "../lib/identity.js";
import { coalesced, pause, untilVisible } from "../lib/timing.js";
import { Journal } from "./journal.js";

const BETWEEN_READS_MS = 300;
const FIRST_LOOK_MS = 1000;
const LONGEST_LOOK_MS = { may_finish: 15_000, cut_off: 60_000 };

export class LiveRun {
  journal = new Journal();
  /** @type {Api["RunActions"] | null} Only once the run has ended, and only if `wantsActions`. */
  actions = null;
  /** @type {Api["RunFile"][]} */
  files = [];
  wantsActions = true;
  #stale = new Set(["files", "actions"]);
  #isLookingAgain = false;
  #problems = new Map();
  #feed;

  /**
   * @param {Api["Run"]} run
   * @param {AbortSignal} signal
   * @param {{ take?(events: Api["RunEvent"][]): void, draw(): unknown }} view `draw` follows each reading.
   */
  constructor(run, signal, view) {
    this.run = run;
    this.signal = signal;
    this.view = view;
    this.#feed = new EventFeed(run.id, (events) => this.#take(events));
    this.refresh = coalesced(BETWEEN_READS_MS, signal, () => this.#reporting("reading", () => this.#read()));
    /** Reads the events that are new, and goes on until the run has ended. */
    this.follow = coalesced(0, signal, () => this.#reporting("stream", () => this.#feed.follow(signal)));
  }

  /** @returns {Error | undefined} Why this is not up to date. */
  get problem() {
    return [...this.#problems.values()][0];
  }

  get isStreaming() {
    return !(this.#feed.hasEnded || this.run.finished_at);
  }

  /**
   * A stream ends with its run, so the page passes on what it learns later, such as that the run was resumed elsewhere.
   * @param {Api["Run"]} run
   */
  heard(run) {
    if (standing(run) !== standing(this.run)) {
      this.#stale.add("run");
    } else if (!(this.actions && run.status !== "completed")) return;
    this.#stale.add("actions"); // another run can change them, such as a fork or the session's next
    this.refresh();
  }

  readAgain() {
    this.#stale = new Set(["run", "files", "actions"]);
    this.follow();
    return this.refresh();
  }

  /** `retry` leaves alone a run that someone else has just resumed, and its approvals too. */
  async resume() {
    try {
      await post("runs/{run_id}/retry", undefined, { params: { run_id: this.run.id } });
    } finally {
      this.readAgain();
    }
  }

  async cancel() {
    await post("runs/{run_id}/cancel", undefined, { params: { run_id: this.run.id } });
    this.readAgain();
  }

  /** @param {Api["RunEvent"][]} events */
  #take(events) {
    const telling = events.filter((event) => event.type !== "model.delta");
    for (const event of telling) this.journal.note(event);
    const end = this.run.finished_at;
    if (telling.some((event) => !end || Date.parse(event.at) > Date.parse(end)))
      for (const part of ["run", "files", "actions"]) this.#stale.add(part);
    this.view.take?.(events);
    if (telling.length) this.refresh();
  }

  async #read() {
    const run_id = this.run.id;
    await this.#ifStale("run", async () => {
      this.run = await get("runs/{run_id}", { run_id });
      const end = this.run.finished_at;
      if (this.#feed.hasEnded && (!end || Date.parse(end) > this.journal.latest)) this.follow();
    });
    await this.journal.catchUp();
    const hasEnded = Boolean(this.run.finished_at);
    if (hasEnded)
      await this.#ifStale("files", async () => {
        this.files = await getAll("runs/{run_id}/files", { run_id });
      });
    if (hasEnded && this.wantsActions && may("run"))
      await this.#ifStale("actions", async () => {
        // A fork from the first step keeps nothing, so it is possible if any fork is.
        const from_step = this.journal.steps.get(run_id)?.[0]?.seq;
        this.actions = await get("runs/{run_id}/actions", { run_id, from_step });
      });
    else this.actions = null;
    await this.view.draw();
    this.#lookAgain();
  }

  async #ifStale(part, read) {
    if (!this.#stale.delete(part)) return;
    await read().catch((error) => {
      this.#stale.add(part);
      throw error;
    });
  }

  async #reporting(source, work) {
    this.#problems.delete(source);
    try {
      await work();
    } catch (error) {
      if (error.status === undefined || this.signal.aborted) throw error;
      this.#problems.set(source, error);
      await this.view.draw();
      throw error;
    }
  }

  /** A write that was under way when its run stopped can still finish. No stream is open to say so. */
  async #lookAgain() {
    if (this.#isLookingAgain) return;
    this.#isLookingAgain = true;
    const openCode = () => Object.keys(LONGEST_LOOK_MS).find((code) => this.journal.runsWith(code).length);
    for (let ms = FIRST_LOOK_MS; this.run.finished_at && openCode() && !this.signal.aborted; ms *= 1.25) {
      const code = openCode();
      await pause(code === "cut_off" ? LONGEST_LOOK_MS.cut_off : Math.min(ms, LONGEST_LOOK_MS[code]), this.signal);
      await untilVisible(this.signal);
      for (const runId of this.journal.runsWith(code)) this.journal.want(runId);
      this.follow();
      await this.refresh();
    }
    this.#isLookingAgain = false;
  }
}

/** @param {Api["Run"]} run */
const standing = (run) => `${run.status} ${run.finished_at} ${run.rolled_back_by}`;
