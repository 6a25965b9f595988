// Follows a run's events. A browser allows six connections to a host across all its tabs, so a tab holds
// at most one run's stream, and gives it up while it is hidden.
import { readStream } from "./streams.js";
import { pause, untilVisible } from "./timing.js";

const ENDS = ["run.completed", "run.failed", "run.cancelled"];

export class EventFeed {
  #after = 0;

  /** `deliver` gets the events in batches, each event once. */
  constructor(runId, deliver) {
    this.runId = runId;
    this.deliver = deliver;
    this.hasEnded = false;
  }

  /** Returns when the run has ended. Call it again after resuming the run. */
  async follow(signal) {
    while (true) {
      await untilVisible(signal);
      if (signal.aborted) return;
      if ((await this.#connect(signal)) && this.hasEnded) return;
      await pause(1000, signal);
    }
  }

  /** True if the server closed the stream. */
  async #connect(signal) {
    const params = { run_id: this.runId, after: this.#after };
    return readStream("runs/{run_id}/events", params, signal, (events) => this.#take(events)).catch((error) => {
      if (error.isPassing) return false;
      throw error;
    });
  }

  /** @param {Api["RunEvent"][]} events */
  #take(events) {
    for (const event of events) {
      this.#after = event.id;
      if (event.run_id !== this.runId) continue;
      if (ENDS.includes(event.type)) this.hasEnded = true;
      if (event.type === "run.queued") this.hasEnded = false;
    }
    if (events.length) this.deliver(events);
  }
}
