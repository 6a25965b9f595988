"""Parks a run. One commit creates its questions, timers and sub-agents, and frees its worker."""

from dataclasses import dataclass, replace
from datetime import datetime

from perdure.db.scope import Scope
from perdure.db.transaction import Transaction
from perdure.policy import votes
from perdure.records import Approval, ApprovalKind
from perdure.runs import approvals, events, journal, rows, signals, transitions, versions, waits
from perdure.runs.commits import Commit
from perdure.runs.events import NewEvent
from perdure.runs.publish import publish_approval_event, publish_run_event
from perdure.runs.rows import RunRow
from perdure.runs.waits import Wait, WaitKind
from perdure.spec.definition import Definition
from perdure.spec.gate import Gate
from perdure.text import Json


@dataclass(frozen=True, kw_only=True)
class Question:
    seq: int
    id: str
    kind: ApprovalKind
    tool: str | None
    arguments: Json
    parameters: Json | None = None
    gates: tuple[Gate, ...] = ()
    summary: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class OpenQuestion:
    """This approval was still pending when its run woke for another step."""

    seq: int
    id: str


@dataclass(frozen=True)
class Timer:
    seq: int
    due_at: datetime
    holds_a_call: bool = False
    """It is true if a call is tried or looked up again when the timer fires, and false for a plain sleep."""
    outage: str | None = None
    """The service that is down, if the run waits for it to come back."""


@dataclass(frozen=True)
class AwaitedSignal:
    seq: int
    name: str
    due_at: datetime | None


@dataclass(frozen=True)
class NewChild:
    seq: int
    id: str
    definition: Definition
    input: str | list[Json] | Json


@dataclass(frozen=True)
class StartedChild:
    """This child was at work when its parent woke for another call."""

    seq: int
    id: str


@dataclass(frozen=True)
class StoppedChild:
    """This child ended unfinished before its parent was resumed. It continues too, unless it was cancelled itself."""

    seq: int
    id: str


Need = Question | OpenQuestion | Timer | AwaitedSignal | NewChild | StartedChild | StoppedChild
_KINDS: dict[type, WaitKind] = {
    OpenQuestion: "approval",
    AwaitedSignal: "signal",
    StartedChild: "child",
    StoppedChild: "child",
}
"""These are the kinds of wait that can be over before the run has parked."""


async def park(
    tx: Transaction, commit: Commit, needs: list[Need], checkpoint_id: str | None, *, wakes_on_any: bool = False
) -> None:
    run = commit.run
    await transitions.park(tx, commit, checkpoint_id)
    definitions = {need.definition.version: need.definition for need in needs if isinstance(need, NewChild)}
    for version in sorted(definitions):  # in order, since storing one may lock its row
        await versions.store(tx, run.tenant, definitions[version])
    found = [(need, await _wait_for(tx, run, need)) for need in needs]
    new = [replace(wait, wakes=wakes_on_any or None) for _, wait in found if wait]
    over = [Wait(need.seq, _KINDS[type(need)], wakes=wakes_on_any) for need, wait in found if not wait]
    if not new or any(waits.wakes(wait, new) for wait in over):
        await transitions.make_ready(tx, await rows.lock(tx, run.tenant, run.root_id, run.id))
        return
    await waits.add(tx, run, new)
    waiting = NewEvent("run.waiting", tx.now, {"for": sorted({wait.kind for wait in new})})
    await events.append(tx, run, [waiting])
    await publish_run_event(tx, run, waiting)


async def _wait_for(tx: Transaction, run: RunRow, need: Need) -> Wait | None:
    """Return None if the wait is over already. The root is locked, so no signal can arrive until the wait is stored."""
    match need:
        case Question():
            return Wait(need.seq, "approval", need.id, votes.next_deadline(await _ask(tx, run, need)))
        case OpenQuestion():
            approval = await approvals.get(tx, Scope(run.tenant), need.id, as_recorded=True)
            is_pending = approval.status == "pending"
            return Wait(need.seq, "approval", need.id, votes.next_deadline(approval)) if is_pending else None
        case Timer(outage=str(service)):
            return Wait(need.seq, "timer", waits.OUTAGE + service, need.due_at)
        case Timer():
            return Wait(need.seq, "timer", waits.CALL if need.holds_a_call else None, need.due_at)
        case AwaitedSignal():
            early = await signals.take(tx, run, need.seq, need.name)
            return None if early else Wait(need.seq, "signal", need.name, need.due_at)
        case NewChild():
            await transitions.create(tx, _child_of(tx, run, need))
            return Wait(need.seq, "child", need.id)
        case StartedChild():
            child = await rows.lock(tx, run.tenant, run.root_id, need.id)
            return None if child.ended else Wait(need.seq, "child", need.id)
        case StoppedChild():
            child = await rows.lock(tx, run.tenant, run.root_id, need.id)
            if child.options.get(transitions.STAYS_CANCELLED) or child.rolled_back_by:
                return None
            await transitions.restart(tx, child, await journal.last_finished_seq(tx, child))
            return Wait(need.seq, "child", need.id)


async def _ask(tx: Transaction, run: RunRow, question: Question) -> Approval:
    approval = Approval(
        id=question.id,
        run_id=run.id,
        root_id=run.root_id,
        step=question.seq,
        agent=run.agent,
        kind=question.kind,
        tool=question.tool,
        arguments=question.arguments,
        parameters=question.parameters,
        summary=question.summary,
        reason=question.reason,
        status="pending",
        decisions=votes.allowed_decisions(question.kind, question.gates),
        gates=question.gates,
        requested_by=run.started_by,
        app_id=run.app_id or None,
        user_id=run.user_id or None,
        session_id=run.session_id,
        created_at=tx.now,
        expires_at=votes.expiry(question.kind, question.gates, tx.now),
    )
    await approvals.add(tx, run.tenant, approval)
    await publish_approval_event(tx, run, "requested", approval)
    return approval


def _child_of(tx: Transaction, parent: RunRow, child: NewChild) -> RunRow:
    return RunRow(
        tenant=parent.tenant,
        id=child.id,
        root_id=parent.root_id,
        parent_id=parent.id,
        parent_seq=child.seq,
        ancestors=[*(parent.ancestors or ()), {"id": parent.id, "agent": parent.agent, "version": parent.version}],
        queue=parent.queue,
        priority=parent.priority,
        agent=child.definition.name,
        version=child.definition.version,
        variant=child.definition.variant,
        app_id=parent.app_id,
        user_id=parent.user_id,
        session_id=parent.session_id,
        started_by=parent.started_by,
        ready_at=tx.now,
        created_at=tx.now,
        options={name: value for name, value in parent.options.items() if name not in ("history", "context")},
        metadata=parent.metadata,
        input=child.input,
        epoch=tx.epoch.number,
        first_epoch=parent.first_epoch,
    )
