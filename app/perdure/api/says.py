"""Tells a caller what they may answer on each approval, and why not."""

from datetime import datetime

from perdure.db.transaction import Reader
from perdure.errors import Conflict, Forbidden
from perdure.policy import voters, votes
from perdure.policy.voters import Directory
from perdure.records import Approval, Run, Say
from perdure.runs.approvals import directory_for
from perdure.tenants.principal import Principal


async def in_approvals(reader: Reader, who: Principal, found: list[Approval]) -> list[Approval]:
    now, people = reader.now, await directory_for(reader, who.tenant, found)
    return [each.model_copy(update={"my_say": _say(each, who, now, people)}) for each in found]


async def in_approval(reader: Reader, who: Principal, approval: Approval) -> Approval:
    return (await in_approvals(reader, who, [approval]))[0]


async def in_runs(reader: Reader, who: Principal, runs: list[Run]) -> list[Run]:
    told = {each.id: each for each in await in_approvals(reader, who, [a for run in runs for a in run.approvals])}
    return [
        run.model_copy(update={"approvals": [told[each.id] for each in run.approvals]}) if run.approvals else run
        for run in runs
    ]


async def in_run(reader: Reader, who: Principal, run: Run) -> Run:
    return (await in_runs(reader, who, [run]))[0]


def _say(approval: Approval, who: Principal, now: datetime, people: Directory) -> Say:
    refused = votes.refusals(approval, who, now, people)
    allowed = tuple(decision for decision in approval.decisions if decision not in refused)
    has_voted = voters.standing_vote(approval, who.name, who.user_id) is not None
    why_not = _why_not(approval, who, next(iter(refused.values())), has_voted, bool(allowed)) if refused else None
    return Say(decisions=allowed, has_voted=has_voted, why_not=why_not)


def _why_not(
    approval: Approval, who: Principal, refusal: Forbidden | Conflict, has_voted: bool, has_other_answers: bool
) -> str:
    """Put a refusal in words for the person who would get it."""
    if approval.status != "pending":
        return "It has already ended."
    if not who.may("decide"):
        return "Your key can read this, but not decide it."
    if has_voted:
        return "Your vote is in."
    if handed_on := voters.reassigned(approval).get(who.name):
        return f"You reassigned this to {handed_on.to}."
    if refusal.code == "self_approval":
        return "You asked for this, so someone else must approve it."
    if refusal.code == "already_voted":
        return "Someone else has voted in your place."
    later = (gate for gate in approval.progress if gate.status == "upcoming")
    if not has_other_answers and any(who.name in gate.users or who.roles.intersection(gate.roles) for gate in later):
        return "Your turn comes after the earlier stages."
    asked = [*(f"someone with the role {role}" for role in approval.can_vote.roles), *approval.can_vote.users]
    what = "give the other answers" if has_other_answers else "decide this now"
    return f"Only {' or '.join(asked) or 'others'} can {what}."
