"""Starts a run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from perdure.db.epochs import Epoch
from perdure.db.transaction import Rerun, Transaction
from perdure.errors import Conflict, Forbidden, InvalidRequest
from perdure.ids import checked_slug, new_id
from perdure.requests import RunRequest
from perdure.runs import claims, rows, sessions, transitions, waits
from perdure.runs.ending import CANCELLED, end_run
from perdure.runs.quotas import hold_queue, require_room
from perdure.runs.rows import RunRow
from perdure.spec.agent import AgentSpec
from perdure.spec.conditions import FIXED_METADATA, FROM_USER
from perdure.tenants.budget import require_budget
from perdure.tenants.limits import TenantLimits, get_limits
from perdure.tenants.principal import Principal
from perdure.text import Json, digest, printable

_CLOCKS_APART = timedelta(seconds=60)
"""The former primary's clock may have been this far ahead, and so have fired a schedule early."""
FindEarlier = Callable[[Transaction], Awaitable[str | None]]


@dataclass(frozen=True)
class Submission:
    who: Principal
    request: RunRequest
    version: str
    queue: str
    run_id: str
    repeatable: bool
    """It is true if the caller chose the id, so that the run may exist already."""
    worker_id: str | None = None
    """This worker is in this process and has kept a slot free, so the run can skip the queue."""
    limits: TenantLimits | None = None
    """These come from a view that was checked for this very request. If they are None, `submit` reads them."""
    chat: Json = field(default_factory=dict)
    """Only a chat sets these options: the `history` its client sent, and `max_turns` of its session to recall."""
    stream_matters: bool = False
    """If true, a repeat must have the same `stream`. A program or a chat may pick its run up again either way."""
    sent_at: datetime | None = None
    """A plain start was sent at this time, and its answer was lost. A run made at that time is this submission's."""
    variant: str | None = None
    """The definition that `version` names is this variant of the agent."""
    find_earlier: FindEarlier | None = None
    """For a request with no idempotency key. It returns the id of a run that another try of the request has started."""

    due_at: datetime | None = None
    """A schedule starts the run for this time."""

    @property
    def may_exist(self) -> bool:
        return self.repeatable or self.sent_at is not None


def chosen_run_id(who: Principal, run_id: str | None, idempotency_key: str | None) -> str | None:
    """A key becomes the run's id, so the primary key is all that stops a second run."""
    if idempotency_key is not None:
        return f"run_{digest([who.tenant, who.user_id, idempotency_key])}"
    return run_id if run_id is None else checked_slug(run_id, "The run id")


def check_context(who: Principal, context: Json, spec: AgentSpec) -> None:
    """A graph's context often names its model, its prompt or whose data it reads. A user must not choose those."""
    if context and not spec.graph:
        raise InvalidRequest("context: only a `graph` agent takes one. For other agents, use `metadata`")
    for name, value in context.items() if who.user_id is not None else ():
        if not (value == who.user_id if name == "user_id" else name in spec.user_context):
            shown = printable(name[:60])
            raise Forbidden(f"'{who.name}' acts for one user, and may not set `context.{shown}`. See `user_context`")


async def submit(tx: Transaction, submission: Submission) -> tuple[RunRow, bool]:
    """Return the run, and whether this made it."""
    run = _new_run(submission, tx.now, tx.epoch)
    if submission.find_earlier and (found := await submission.find_earlier(tx)) and found != run.id:
        return await rows.get(tx, submission.who.scope, found), False
    limits = submission.limits or await get_limits(tx, run.tenant)
    limits.require_active()
    await hold_queue(tx, run.tenant, limits)
    if submission.may_exist and (earlier := await _earlier(tx, run)):
        # Its own commit may not have reached a synchronous standby. The lock is a write, so this one waits for both.
        if tx.epoch.server and tx.epoch.server.is_synchronous:
            await rows.lock(tx, earlier.tenant, earlier.root_id, earlier.id)
        return earlier, earlier.created_at == submission.sent_at
    await require_budget(tx, run.tenant, limits)
    has_turn = await sessions.join(tx, run)
    if not has_turn and submission.request.on_busy != "queue":
        await _make_way(tx, run, submission)
        has_turn = True
    is_due = run.start_at is None or run.start_at <= tx.now
    if has_turn and is_due and submission.worker_id and await _has_slot(tx, run, limits):
        _claim(run, submission.worker_id)
    else:
        await require_room(tx, run.tenant, limits)
        run.ready_at = tx.now if has_turn and is_due else None
    if not await transitions.create(tx, run):
        raise Rerun
    if has_turn and not is_due:
        await waits.until_start(tx, run)
    return run, True


def plain_start(submission: Submission, limits: TenantLimits, now: datetime, epoch: Epoch) -> RunRow | None:
    """Return the run that `submit` would make in an idle session, or None if it has a limit to check or must wait."""
    has_limits = limits.has_budget or (limits.effective.max_queued, limits.effective.max_running) != (None, None)
    if limits.suspended or has_limits or submission.request.start_at or submission.find_earlier:
        return None
    run = _new_run(submission, now, epoch)
    if submission.worker_id:
        _claim(run, submission.worker_id)
    else:
        run.ready_at = now
    return run


def _claim(run: RunRow, worker_id: str) -> None:
    run.status, run.worker_id, run.attempt, run.started_at = "running", worker_id, 1, run.created_at
    run.claimed_attempt = 1


async def _has_slot(tx: Transaction, run: RunRow, limits: TenantLimits) -> bool:
    return limits.effective.max_running is None or await claims.may_start_at_once(tx, run.tenant, run.queue)


async def _earlier(tx: Transaction, run: RunRow) -> RunRow | None:
    earlier = await rows.find(tx, run.tenant, run.id)
    if earlier and earlier.request_hash != run.request_hash:
        raise Conflict("That idempotency key or run id was used for another request", code="idempotency_conflict")
    return earlier


def _request_hash(submission: Submission) -> str:
    ignored = set() if submission.stream_matters else {"stream"}
    return digest(submission.request.model_dump(mode="json", exclude_defaults=True, exclude=ignored) | submission.chat)


def _first_epoch(submission: Submission, now: datetime, epoch: Epoch) -> int:
    """A lost run can be asked for again. Nothing tells it from a new one, so it counts as older than the loss."""
    if not (submission.repeatable and (loss := epoch.loss)):
        return epoch.number
    due_at = submission.due_at
    may_be_lost = due_at <= loss.noticed_at + _CLOCKS_APART if due_at else now < loss.resends_until
    return loss.number - 1 if may_be_lost else epoch.number


def _new_run(submission: Submission, now: datetime, epoch: Epoch) -> RunRow:
    who, request = submission.who, submission.request
    who.require_start(request.agent, request.metadata)
    if who.user_id is not None and request.user_id not in (None, who.user_id):
        raise Forbidden(f"'{who.name}' may start runs only for its own user")
    options = (
        request.model_dump(include={"stream", "improve", "max_turns", "context"}, exclude_defaults=True)
        | submission.chat
    )
    if who.user_id is not None:
        options[FROM_USER] = True
    if who.fixed_metadata:
        options[FIXED_METADATA] = sorted(who.fixed_metadata)
    return RunRow(
        tenant=who.tenant,
        id=submission.run_id,
        root_id=submission.run_id,
        queue=submission.queue,
        priority=-request.priority,  # the index sorts upward
        agent=request.agent,
        version=submission.version,
        variant=submission.variant,
        app_id=request.app_id or "",
        user_id=who.user_id or request.user_id or "",
        session_id=request.session_id or new_id("ses"),
        started_by=who.name,
        request_hash=_request_hash(submission) if submission.repeatable else None,
        created_at=now,
        start_at=request.start_at,
        options=options,
        metadata={**request.metadata, **who.fixed_metadata},
        input=request.input,
        epoch=epoch.number,
        first_epoch=_first_epoch(submission, now, epoch),
    )


async def _make_way(tx: Transaction, run: RunRow, submission: Submission) -> None:
    busy = await sessions.unfinished(tx, run)
    if submission.may_exist and await rows.find(tx, run.tenant, run.id):
        raise Rerun  # a twin of this request got the session's lock first
    if submission.request.on_busy == "reject":
        raise Conflict(f"The session has an unfinished run, {busy[0].id}", code="session_busy")
    for other in reversed(busy):  # the one whose turn it is goes last, so that no other gets the turn
        await end_run(tx, await rows.lock(tx, other.tenant, other.id, other.id), CANCELLED)
    await sessions.give_turn(tx, run)
