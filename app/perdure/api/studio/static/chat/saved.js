// What a tab remembers of Chat across reloads. The conversations themselves are on the server.
import { me } from "../lib/identity.js";
import { randomId } from "../runs/ids.js";

/**
 * @typedef {Pick<Api["Session"], "session_id" | "agent"> & { app_id?: string | null }} Chat
 *
 * @typedef {object} Saved
 * @property {Chat} [open] The chat that was last on the screen.
 * @property {Record<string, Chat>} [byAgent] The latest chat with each agent.
 * @property {Chat | null} [spokenIn] The chat that the tab last sent a message in, until its session has ended.
 * @property {{ body: Api["RunRequest"], key: string } | null} [unconfirmed] A message whose answer has not come.
 * @property {boolean} [stateful]
 * @property {boolean} [improve]
 * @property {string} [draft]
 * @property {string[]} [attached]
 */

const key = () => JSON.stringify(["perdure.chat", location.pathname, me.tenant, me.name, me.user_id]);

export const chatUser = () => me.user_id ?? me.name;

/** @returns {Chat} */
export const newChat = (agent) => ({ session_id: `studio-${randomId()}`, agent });

/** @param {Chat} chat */
export const chatQuery = ({ session_id, agent, app_id }) => ({
  session: session_id,
  agent,
  ...(app_id && { app: app_id }),
});

/** @param {Chat} chat */
export const chatAddress = (chat) => `#/chat?${new URLSearchParams(chatQuery(chat))}`;

/** @returns {Saved} */
export function saved() {
  return JSON.parse(sessionStorage.getItem(key())) ?? {};
}

/** @param {Saved} changes */
export function save(changes) {
  sessionStorage.setItem(key(), JSON.stringify({ ...saved(), ...changes }));
}
