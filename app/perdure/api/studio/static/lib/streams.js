// Reads server-sent events. `EventSource` can't send a header, or say why it failed.
import { send } from "./api.js";
import { parse } from "./json.js";

const SILENCE_MS = 30_000; // the server says something every ten seconds

/**
 * Gives `deliver` the events' data in batches. It returns true if the server closed the stream, and false if the
 * stream broke, fell silent, or was given up because the signal was aborted or the tab was hidden.
 */
export async function readStream(route, params, signal, deliver) {
  const connection = new AbortController();
  const drop = () => connection.abort();
  signal.addEventListener("abort", drop, { signal: connection.signal });
  document.addEventListener("visibilitychange", drop, { signal: connection.signal });
  let watchdog = setTimeout(drop, SILENCE_MS);
  try {
    const response = await send("GET", route, { params, signal: connection.signal });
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
      deliver(lines.filter((line) => line.startsWith("data:")).map((line) => parse(line.slice(5))));
    }
  } catch (error) {
    if (connection.signal.aborted) return false;
    throw error;
  } finally {
    clearTimeout(watchdog);
    drop();
  }
}
