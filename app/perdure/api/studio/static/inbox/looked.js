// Remembers how far this person has followed each approval, so that a card can show what changed since.
// The browser keeps only a count of votes, and never the arguments.
import { me } from "../lib/identity.js";

const MOST_KEPT = 500;

const storageKey = () => JSON.stringify(["perdure.looked", location.pathname, me.tenant, me.name]);
/** @returns {Map<string, number>} */
const counts = () => new Map(JSON.parse(localStorage.getItem(storageKey()) ?? "[]"));

/** @param {Api["Approval"]} approval */
export function noteLooked(approval) {
  const all = counts();
  all.delete(approval.id);
  all.set(approval.id, approval.votes.length);
  localStorage.setItem(storageKey(), JSON.stringify([...all].slice(-MOST_KEPT)));
}

/**
 * The arguments as they were when this person last saw the approval or voted on it, or null if they never did.
 * @param {Api["Approval"]} approval
 */
export function argumentsLastSeen(approval) {
  if (!approval.proposed_arguments) return null;
  const myVote = approval.votes.findLastIndex((vote) => vote.principal === me.name);
  const seen = Math.max(counts().get(approval.id) ?? -1, myVote < 0 ? -1 : myVote + 1);
  if (seen < 0) return null;
  return approval.votes.slice(0, seen).findLast((vote) => vote.arguments)?.arguments ?? approval.proposed_arguments;
}
