// Tells pages which kinds of things have changed, from one stream.
// A browser allows six connections to a host across all its tabs. So one visible tab holds the stream, and passes
// what it hears to the others. Over plain HTTP there are no locks, and each visible tab has its own.
import { me } from "./identity.js";
import { readStream } from "./streams.js";
import { coalesced, pause, untilVisible } from "./timing.js";

const BETWEEN_REFRESHES_MS = 2000;
const BETWEEN_CONNECTIONS_MS = [1000, 4000, 15_000, 20_000];
const FIRST_NEWS_MS = 2000;

const listeners = new Set();
let hurry = new AbortController();

/** Runs `work` after each change of one of these kinds, but not more often than every two seconds. */
export function onChange(kinds, signal, work) {
  if (signal.aborted) return;
  const run = coalesced(BETWEEN_REFRESHES_MS, signal, async () => {
    await untilVisible(signal);
    if (!signal.aborted) await work();
  });
  const listener = { kinds, run };
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
}

/** A page calls this after its own write, so that it need not wait for the stream. */
export function changed(...kinds) {
  for (const listener of listeners) if (listener.kinds.some((kind) => kinds.includes(kind))) listener.run();
}

/**
 * Follows the stream until the signal. `report` gets the reason why pages are out of date, or null.
 * It resolves when the first marks are here, so that no change can fall between them and a page's first read.
 */
export async function followChanges(signal, report) {
  const name = JSON.stringify(["perdure.changes", location.pathname, me.tenant, me.name, me.key_id]);
  const channel = new BroadcastChannel(name);
  const firstNews = new AbortController();
  let marks = null;
  let lastTold = null;

  function hear(news) {
    report(news.problem ?? null);
    if (news.marks) {
      const before = marks ?? (firstNews.signal.aborted ? {} : news.marks);
      marks = news.marks;
      changed(...Object.keys(marks).filter((kind) => marks[kind] !== before[kind]));
    }
    firstNews.abort();
  }

  function tell(news) {
    if (signal.aborted) return;
    lastTold = news;
    hear(news);
    channel.postMessage(news);
  }

  async function hold() {
    await keepConnected(signal, tell);
    lastTold = null;
  }

  async function takeTurns() {
    while (!signal.aborted) {
      await untilVisible(signal);
      await (navigator.locks?.request(name, { signal }, hold) ?? hold()).catch((error) => {
        if (!signal.aborted) throw error;
      });
    }
  }

  function ask() {
    hurry.abort();
    channel.postMessage("ask");
  }

  channel.onmessage = ({ data }) => {
    if (data !== "ask") return hear(data);
    hurry.abort();
    if (lastTold) channel.postMessage(lastTold);
  };
  signal.addEventListener("abort", () => {
    channel.close();
    report(null);
  });
  for (const event of ["online", "focus", "hashchange"]) addEventListener(event, ask, { signal });
  ask();
  takeTurns();
  await pause(FIRST_NEWS_MS, firstNews.signal);
  firstNews.abort();
}

/** Returns when the tab is hidden. A connection that ends soon is tried again ever later, unless someone is here. */
async function keepConnected(signal, tell) {
  let failures = 0;
  while (!signal.aborted && !document.hidden) {
    const began = Date.now();
    let wasHeard = false;
    const deliver = (events) => {
      wasHeard ||= events.length > 0;
      if (events.length) tell({ marks: events.at(-1) });
    };
    const error = await readStream("changes", {}, signal, deliver).then(
      () => null,
      (failure) => failure,
    );
    if (signal.aborted || document.hidden) return;
    const lasted = Date.now() - began;
    if (lasted >= BETWEEN_CONNECTIONS_MS.at(-1)) failures = 0;
    const wait = BETWEEN_CONNECTIONS_MS[Math.min(failures++, BETWEEN_CONNECTIONS_MS.length - 1)] - lasted;
    if (!wasHeard || wait > BETWEEN_CONNECTIONS_MS[0])
      tell({ problem: error?.message ?? "The server has stopped sending changes." });
    hurry = new AbortController();
    await pause(wait, AbortSignal.any([signal, hurry.signal]));
  }
}
