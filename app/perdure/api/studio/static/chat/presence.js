// Tells the server when the tab goes and when it is back. The server waits out the grace period, since
// nothing runs here once the tab has closed.
import { path, post } from "../lib/api.js";
import { saved } from "./saved.js";

const AGAIN_MS = 5000;

export function tellSessions(verb) {
  const sessions = new Map((saved().runs ?? []).map((run) => [run.session_id, run.user_id]));
  for (const [id, user_id] of sessions) {
    // If this is lost, the session ends when it has been idle for long enough.
    post(path`sessions/${id}/${verb}`, undefined, { query: { user_id }, keepalive: true }).catch(() => {});
  }
}

export function keepChatAlive(signal) {
  const stay = () => {
    tellSessions("stay");
    setTimeout(() => signal.aborted || tellSessions("stay"), AGAIN_MS); // the last page's `leave` may arrive after the first
  };
  if (saved().runs?.length) stay();
  addEventListener("pagehide", () => tellSessions("leave"), { signal });
  addEventListener("pageshow", (event) => event.persisted && stay(), { signal });
}
