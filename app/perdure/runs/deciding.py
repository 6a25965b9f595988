"""A person's say in a run: a vote, a reassignment, a comment, or `resume`."""

from collections.abc import Mapping

from perdure.db.scope import Scope
from perdure.db.transaction import Reader, Transaction
from perdure.errors import Conflict, InvalidRequest
from perdure.policy import directory, stages, voters, votes
from perdure.policy.delegation import CommentRequest, OnBehalfOf, ReassignRequest, voter
from perdure.records import Approval, Comment
from perdure.requests import Decision
from perdure.runs import approvals, families, inbox, journal, rolling_back, rows, sessions, transitions, waits
from perdure.runs.deadlines import pass_deadline
from perdure.runs.ending import lock_with_session
from perdure.runs.families import FORKED
from perdure.runs.publish import publish_approval_event
from perdure.runs.quotas import require_resumable
from perdure.runs.rows import RunRow
from perdure.tenants.principal import Principal

MAX_COMMENTS = 200
RESTARTABLE = ("failed", "cancelled")


async def decide(tx: Transaction, who: Principal, approval_id: str, decision: Decision) -> Approval:
    """Record one vote, and wake the run if that settles its last wait."""
    who.require("decide")
    run, before = await _locked(tx, who, approval_id)
    approval = votes.cast(before, who, decision, tx.now, await directory.read(tx, who.tenant, [before]))
    await approvals.save(tx, who.tenant, approval)
    settled = approval.status != "pending"
    vote = approval.votes[-1].model_dump(mode="json")
    await publish_approval_event(tx, run, "decided" if settled else "voted", approval, vote=vote)
    if settled:
        await waits.settle(tx, run, approval.step)
    elif (stage := stages.open_stage(approval)) != stages.open_stage(before):
        names = [gate.name for gate in stages.gates_of(approval, stage) if gate.name]
        await publish_approval_event(tx, run, "stage_opened", approval, stage=stage, gate_names=names)
        await waits.postpone(tx, run, approval.step, votes.next_deadline(approval))
    return await _shown(tx, who, approval)


async def reassign(tx: Transaction, who: Principal, approval_id: str, request: ReassignRequest) -> Approval:
    """Pass the caller's say in one approval to someone else."""
    who.require("decide")
    run, approval = await _locked(tx, who, approval_id)
    votes.require_pending(approval)
    people = await directory.read(tx, who.tenant, [approval], who.name)
    approval = voters.reassign(approval, who, request.to, request.reason, tx.now, people)
    await approvals.save(tx, who.tenant, approval)
    made = approval.reassignments[-1].model_dump(mode="json") | {"via": who.via}
    await publish_approval_event(tx, run, "reassigned", approval, reassignment=made)
    return await _shown(tx, who, approval)


async def comment(tx: Transaction, who: Principal, approval_id: str, request: CommentRequest) -> Approval:
    """Approvers and those who start runs may comment, on a settled approval too."""
    if not who.may("run"):
        who.require("decide")
    run, _ = await _locked(tx, who, approval_id)
    approval = await approvals.get(tx, Scope(who.tenant), approval_id, as_recorded=True)
    if len(approval.comments) >= MAX_COMMENTS:
        raise Conflict(f"An approval can have at most {MAX_COMMENTS} comments")
    made = Comment(principal=who.name, via=who.via, text=request.text, at=tx.now)
    approval = approval.model_copy(update={"comments": (*approval.comments, made)})
    await approvals.save_comments(tx, who.tenant, approval)
    await publish_approval_event(tx, run, "commented", approval, comment=made.model_dump(mode="json"))
    return await _shown(tx, who, approval)


async def _locked(tx: Transaction, who: Principal, approval_id: str) -> tuple[RunRow, Approval]:
    seen = await inbox.get(tx, who, approval_id)
    run = await rows.lock(tx, who.tenant, seen.root_id, seen.run_id)
    approval = await approvals.get(tx, Scope(who.tenant), approval_id)
    if approval.status == "pending" and (due := votes.next_deadline(approval)) and due <= tx.now:
        # No worker has recorded the escalation yet, and the trail must show it before a vote that relies on it.
        await pass_deadline(tx, who.tenant, seen.run_id, seen.step)
        approval = await approvals.get(tx, Scope(who.tenant), approval_id)
    return run, approval


async def _shown(tx: Transaction, who: Principal, approval: Approval) -> Approval:
    [shown] = await approvals.shown(tx, who.tenant, [approval])
    return shown


async def resume(
    tx: Transaction,
    who: Principal,
    run_id: str,
    decisions: Mapping[str, Decision],
    on_behalf_of: OnBehalfOf | None = None,
) -> None:
    """Cast these votes, all or none, or continue a failed or cancelled run. An approval left out stays pending."""
    decider = voter(who, on_behalf_of)
    if decisions or not who.may("run"):
        decider.require("decide")
    run = await lock_with_session(tx, who.scope, run_id)
    for approval_id, decision in decisions.items():
        approval = await approvals.get(tx, who.scope, approval_id)
        if not await _is_within(tx, approval, run):
            raise InvalidRequest(f"decisions: approval {approval.id} belongs to another run, {approval.root_id}")
        await decide(tx, decider, approval.id, decision)
    if run.rolled_back_by or FORKED in run.options or run.status in RESTARTABLE:
        who.require("run")
        await _restart(tx, run)


async def retry(tx: Transaction, who: Principal, run_id: str) -> None:
    """Continue a failed or cancelled run. Any other stays as it is, and so do its approvals."""
    who.require("run")
    run = await lock_with_session(tx, who.scope, run_id)
    if run.status in RESTARTABLE:
        await _restart(tx, run)


async def _is_within(tx: Transaction, approval: Approval, run: RunRow) -> bool:
    if run.id in (approval.root_id, approval.run_id):
        return True
    return any(below.id == approval.run_id for below in await rows.descendants(tx, run))


async def _restart(tx: Transaction, run: RunRow) -> None:
    await require_restartable(tx, run)
    await sessions.give_turn(tx, run)
    await transitions.restart(tx, run, await journal.last_finished_seq(tx, run))


async def require_restartable(reader: Reader, run: RunRow) -> None:
    if run.parent_id:
        raise Conflict(f"{run.id} is a sub-agent's run; resume {run.root_id} instead", code="not_top_level")
    await rolling_back.require_resumable(reader, run)
    if FORKED in run.options:
        fork_id = run.options[FORKED][-1]
        raise Conflict(f"Run {run.id} has been forked. Go on with its fork {fork_id}, or fork it again", code="forked")
    if run.error and run.error["code"] == "too_many_steps":  # a resume renews every other limit, but not this one
        raise Conflict(f"Run {run.id} would fail again at the most steps that a run may have", code="not_resumable")
    if run.family_id:
        families.require_whole(await families.members(reader, run.tenant, run.family_id))
    latest = await sessions.latest(reader, run)
    if latest.id != run.id:
        raise Conflict(f"The run's session has moved on, to run {latest.id}", code="session_moved_on")
    if ahead := await sessions.unfinished(reader, run):
        raise Conflict(f"The session has an unfinished run, {ahead[0].id}", code="session_busy")
    await require_resumable(reader, run.tenant, spends=not run.rollback_of)
