// The tab's chat, kept across reloads. The messages themselves are on the server: this holds only their runs' ids.
import { me } from "../lib/identity.js";

const key = () => JSON.stringify(["perdure.chat", location.pathname, me.tenant, me.name, me.user_id]);

/** `crypto.randomUUID` is missing over plain HTTP. */
export const randomId = () =>
  [...crypto.getRandomValues(new Uint8Array(12))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

export const newConversation = () => ({ sessionId: `studio-${randomId()}`, runs: [], unconfirmed: null });

export function saved() {
  return JSON.parse(sessionStorage.getItem(key())) ?? {};
}

export function save(changes) {
  sessionStorage.setItem(key(), JSON.stringify({ ...saved(), ...changes }));
}
