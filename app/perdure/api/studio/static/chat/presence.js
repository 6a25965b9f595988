// Tells the server when the tab goes and when it is back. The server waits out the grace period, since
// nothing runs here once the tab has closed.
import { post } from "../lib/api.js";
import { chatUser, saved } from "./saved.js";

const AGAIN_MS = 5000;

/** @param {"stay" | "leave" | "end"} verb */
export function tellSession(verb) {
  const chat = saved().spokenIn;
  if (!chat) return;
  const params = { session_id: chat.session_id, user_id: chatUser(), app_id: chat.app_id };
  // If this is lost, the session ends when it has been idle for long enough.
  post(`sessions/{session_id}/${verb}`, undefined, { params, keepalive: true }).catch(() => {});
}

export function keepChatAlive(signal) {
  const stay = () => {
    tellSession("stay");
    setTimeout(() => signal.aborted || tellSession("stay"), AGAIN_MS); // the last page's `leave` may arrive after the first
  };
  if (saved().spokenIn) stay();
  addEventListener("pagehide", () => tellSession("leave"), { signal });
  addEventListener("pageshow", (event) => event.persisted && stay(), { signal });
}
