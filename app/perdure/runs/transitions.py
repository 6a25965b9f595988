"""Makes every change of a run's status except the claim. The caller holds the run's lock, or passes a fenced commit.

queued ──► running ──► completed | failed
   ▲  ▲──────┘ │       any unfinished ──► cancelled | failed
   └─ waiting ◄┘       failed | cancelled ──► queued
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from sqlalchemy import bindparam

from perdure.db.dialects import Upsert
from perdure.db.scope import BOUND, Scope
from perdure.db.tables.runs import runs
from perdure.db.transaction import Transaction
from perdure.runs import commits, events, search_index
from perdure.runs.commits import USAGE_COLUMNS, Commit
from perdure.runs.events import NewEvent, status_topic
from perdure.runs.rows import THIS_RUN, RunRow
from perdure.text import Json

STAYS_CANCELLED = "stays_cancelled"
"""This key in a child's `options` says that the child itself was cancelled, and not just along with its parent."""

_CREATE = Upsert(
    runs, lambda insert: insert.on_conflict_do_nothing(index_elements=["tenant", "id"]).returning(runs.c.id)
)
_CHANGE = BOUND.update(runs).where(THIS_RUN, runs.c.status == bindparam("of_status"))


@dataclass(frozen=True)
class Ending:
    status: Literal["completed", "failed", "cancelled"]
    output: Any = None
    parsed: Any = None
    error: Json | None = None

    @classmethod
    def failure(cls, code: str, message: str) -> Self:
        return cls("failed", error={"code": code, "message": message})

    def event(self, now: datetime) -> NewEvent:
        data = {"output": self.output, "error": self.error}
        return NewEvent(f"run.{self.status}", now, {key: value for key, value in data.items() if value is not None})

    def columns(self, now: datetime) -> Json:
        result = {"output": self.output, "parsed": self.parsed, "error": self.error}
        return {"status": self.status, "finished_at": now, "worker_id": None, "ready_at": None, **result}


def queue_topic(queue: str, tenant: str | None = None) -> str:
    """News is published for one tenant, and a worker subscribes to all that is below its queue."""
    return f"queue/{queue}/{tenant}" if tenant else f"queue/{queue}"


def worker_topic(worker_id: str) -> str:
    return f"worker/{worker_id}"


async def create(tx: Transaction, run: RunRow) -> bool:
    """Insert the run, unless its id is taken. With a `worker_id` it starts out claimed."""
    queued = [NewEvent("run.queued", tx.now, {})]
    run.last_event_id = 0 if run.parent_id else 1
    if not await tx.first(_CREATE, run.columns() | search_index.columns(run)):
        return False
    await (events.append(tx, run, queued) if run.parent_id else events.insert_reserved(tx, run, queued, 1))
    if run.ready_at:
        tx.notify(queue_topic(run.queue, run.tenant))
    return True


def _indexed(run: RunRow, changes: Json) -> Json:
    return changes | search_index.columns(run, changes)


async def _change(tx: Transaction, run: RunRow, **columns: Any) -> None:
    if await tx.execute(_CHANGE, {**run.key, "of_status": run.status, **columns}) != 1:
        raise AssertionError(f"run {run.id} was changed without its lock")
    if run.worker_id:
        tx.notify(worker_topic(run.worker_id))
    for name, value in columns.items():
        setattr(run, name, value)


async def make_ready(tx: Transaction, run: RunRow, **columns: Any) -> None:
    """Let workers claim a run that was held in the queue, was waiting, or was running on a worker that is gone."""
    await _change(tx, run, status="queued", worker_id=None, **{"ready_at": tx.now} | columns)
    tx.notify(queue_topic(run.queue, run.tenant))


async def park(tx: Transaction, commit: Commit, checkpoint_id: str | None) -> None:
    await commits.apply(tx, commit, status="waiting", worker_id=None, checkpoint_id=checkpoint_id)
    tx.notify(status_topic(commit.run.tenant, commit.run.root_id))


async def hand_back(tx: Transaction, commit: Commit, checkpoint_id: str | None) -> None:
    """Requeue a run that its worker gives up. It goes to the front, because it has waited its turn once."""
    run = commit.run
    await commits.apply(
        tx, commit, status="queued", worker_id=None, ready_at=run.created_at, checkpoint_id=checkpoint_id
    )
    tx.notify(queue_topic(run.queue, run.tenant))


async def take_back(tx: Transaction, run: RunRow, *, crashed: bool) -> None:
    """Requeue a running run whose worker is not running it."""
    await make_ready(tx, run, ready_at=run.created_at, crashes=run.crashes + crashed)


async def take_over_many(
    tx: Transaction, tenant: str, attempts: list[tuple[str, int]], max_crashes: int, *, crashed: bool
) -> set[str]:
    """`take_back` for many top-level runs at once. It passes over any that is locked or has crashed
    too often, and returns the ids of the rest.
    """
    scope = Scope(tenant)
    still_held = scope.select(
        runs, runs.c.id, runs.c.attempt, runs.c.worker_id, runs.c.crashes, runs.c.parent_id
    ).where(runs.c.id.in_([run_id for run_id, _ in attempts]), runs.c.status == "running")
    held = {
        row["id"]: row["worker_id"]
        for row in await tx.all(still_held.with_for_update(skip_locked=True, key_share=True))
        if (row["id"], row["attempt"]) in attempts and not row["parent_id"] and row["crashes"] < max_crashes
    }
    if not held:
        return set()
    requeue = scope.update(runs).where(runs.c.id.in_(held))
    requeue = requeue.values(
        status="queued",
        worker_id=None,
        ready_at=runs.c.created_at,
        crashes=runs.c.crashes + int(crashed),
        last_event_id=runs.c.last_event_id + 1,
    )
    requeued = await tx.all(requeue.returning(*runs.c["id", "queue", "last_event_id"]))
    news = {(row["id"], row["last_event_id"]): taken_over(tx, held[row["id"]]) for row in requeued}
    await events.insert_one_each(tx, tenant, news)
    for row in requeued:
        tx.notify(queue_topic(row["queue"], tenant))
    return set(held)


def taken_over(tx: Transaction, worker_id: str | None) -> NewEvent:
    return NewEvent("run.taken_over", tx.now, {"from_worker": worker_id})


async def finish(tx: Transaction, commit: Commit, ending: Ending) -> None:
    """End the run from its own worker."""
    await commits.apply(tx, commit, ending.event(tx.now), **_indexed(commit.run, ending.columns(tx.now)))
    tx.notify(status_topic(commit.run.tenant, commit.run.root_id))


async def end(tx: Transaction, run: RunRow, ending: Ending) -> None:
    """End the run from outside, and notify its worker if it has one."""
    await _change(tx, run, **_indexed(run, ending.columns(tx.now)))
    await events.append(tx, run, [ending.event(tx.now)])
    tx.notify(status_topic(run.tenant, run.root_id))


async def keep_cancelled(tx: Transaction, run: RunRow) -> None:
    """Mark a cancelled child so that resuming its parent does not continue it."""
    await _change(tx, run, options=run.options | {STAYS_CANCELLED: True})


async def mark_rolled_back(tx: Transaction, run: RunRow, rollback_id: str) -> None:
    """The run has ended, though a worker's copy of it may not say so."""
    await tx.execute(BOUND.update(runs).where(THIS_RUN), {**run.key, "rolled_back_by": rollback_id})
    run.rolled_back_by = rollback_id


async def mark_forked(tx: Transaction, run: RunRow, family_id: str, options: Json) -> None:
    await _change(tx, run, family_id=family_id, options=options)


async def restart(tx: Transaction, run: RunRow, last_seq: int) -> None:
    """Requeue a failed or cancelled run. Its limits count afresh, and it no longer waits for its `start_at`."""
    allowance = {"seq": last_seq, **{name: getattr(run, name) for name in USAGE_COLUMNS}}
    cleared = _indexed(run, dict.fromkeys(("finished_at", "error", "output", "parsed")))
    await make_ready(tx, run, crashes=0, restarts=run.restarts + 1, allowance=allowance, **cleared)
    await events.append(tx, run, [NewEvent("run.queued", tx.now, {"resumed": True})])
