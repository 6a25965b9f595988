// Follows a run's events. A browser allows six connections to a host across all its tabs, so a tab holds
// at most one stream, and gives it up while it is hidden.
import { path, send } from "./api.js";
import { parse } from "./json.js";
import { pause, untilVisible } from "./timing.js";

const ENDS = ["run.completed", "run.failed", "run.cancelled"];
const SILENCE_MS = 30_000; // the server says something every ten seconds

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
    const connection = new AbortController();
    const drop = () => connection.abort();
    signal.addEventListener("abort", drop, { signal: connection.signal });
    document.addEventListener("visibilitychange", drop, { signal: connection.signal });
    let watchdog = setTimeout(drop, SILENCE_MS);
    try {
      const query = { after: this.#after };
      const response = await send("GET", path`runs/${this.runId}/events`, { query, signal: connection.signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      while (true) {
        const chunk = await reader.read().catch(() => null);
        if (!chunk || chunk.done) return Boolean(chunk);
        clearTimeout(watchdog);
        watchdog = setTimeout(drop, SILENCE_MS);
        const lines = chunk.value.split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop();
        this.#take(lines.filter((line) => line.startsWith("data:")).map((line) => parse(line.slice(5))));
      }
    } catch (error) {
      if (error.isPassing || connection.signal.aborted) return false;
      throw error;
    } finally {
      clearTimeout(watchdog);
      drop();
    }
  }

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
