// Which answers to offer this person. The server is the judge, and this only spares them a refusal.
import { either } from "../lib/format.js";
import { may, me } from "../lib/identity.js";

/** @param {Api["Approval"]} approval */
export const hasMyVote = (approval) => approval.votes.some((vote) => !vote.voided && vote.principal === me.name);

/**
 * The choices to offer, and why any are missing.
 * @param {Api["Approval"]} approval
 * @returns {{ offered: Api["Choice"][], why?: string }}
 */
export function mySay(approval) {
  const { choices } = approval.prompt;
  const rejection = choices.filter((choice) => choice.decision === "reject");
  if (!may("decide")) return { offered: [], why: "Your key can read this, but not decide it." };
  if (hasMyVote(approval)) {
    const withdrawal = rejection.map((choice) => ({
      ...choice,
      label: "Withdraw my vote",
      help: `If you could still decide this, that also counts as “${choice.label}”. ${choice.help}`,
    }));
    return { offered: withdrawal, why: "Your vote is in." };
  }
  const { anyone, roles, users, excluded } = approval.can_vote;
  const handed = approval.reassignments.findLast(({ by, to }) => by === me.name || to === me.name);
  if (handed?.by === me.name) return { offered: [], why: `You reassigned this to ${handed.to}.` };
  const isRequester =
    approval.requested_by === me.name || (approval.user_id && [me.name, me.user_id].includes(approval.user_id));
  const isAsked = anyone || users.includes(me.name) || roles.some((role) => me.roles.includes(role));
  if (!isAsked) {
    const names = (gate) => gate.users.includes(me.name) || gate.roles.some((role) => me.roles.includes(role));
    if (approval.progress.some((gate) => gate.status === "upcoming" && names(gate)))
      return { offered: [], why: "Your turn comes after the earlier stages." };
    const whom = [...(roles.length ? [`someone with the role ${either(roles)}`] : []), ...users];
    return { offered: [], why: whom.length ? `Only ${either(whom)} can decide this now.` : "Others must decide this." };
  }
  if (isRequester && approval.gates.some((gate) => !gate.allow_self))
    return { offered: rejection, why: "You asked for this, so someone else must approve it." };
  if (excluded.includes(me.name)) return { offered: [], why: "Someone else has voted in your place." };
  return { offered: choices };
}
