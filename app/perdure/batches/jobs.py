"""Works through one tenant's part of a batch, newest run first.

Each run has a transaction of its own, which also saves the counts and the place. So a batch that is killed goes on
where it stopped, and acts on no run twice.
"""

import asyncio
import time
from collections import Counter
from datetime import datetime

from sqlalchemy import func, select

from perdure.background.jobs import Attempt, Handler
from perdure.batches import store
from perdure.batches.records import APPLIES_TO
from perdure.batches.service import JOB_KIND, started_by
from perdure.db.paging import cursor_after, newest_first
from perdure.db.scope import Scope
from perdure.db.tables.batches import batches
from perdure.db.tables.runs import runs
from perdure.db.transaction import Reader, Transaction
from perdure.errors import Conflict, Forbidden, LimitReached, NotFound
from perdure.faults import fault_point
from perdure.runs import deciding, ending, jobs, quotas
from perdure.runs.jobs import JobRow, Result
from perdure.runs.search import RunFilter, Search
from perdure.tenants.limits import get_limits
from perdure.tenants.principal import Principal
from perdure.text import Json

PAGE = 50
MAX_BACKLOG = 100
"""Retries pause while this many of the tenant's runs wait for a worker, so its new runs are not stuck behind them."""
_REST, _LONGEST_REST = 4, 0.2
"""After each run the batch rests for four times as long as it worked, which leaves the worker to other runs."""
_WAIT_SECONDS = 0.5
_CHANGED = "no_longer_matches"


class _Stopped(Exception):
    """The batch was cancelled, erased or taken over."""


class _QueueFull(Exception):
    pass


async def _work(attempt: Attempt) -> Result:
    """Do one page, and give the job back so that other tenants' jobs have their turn."""
    database, job = attempt.services.database, attempt.job
    if not (batch := await database.first(Scope(job.tenant).select(batches).where(batches.c.job_id == job.id))):
        return Result(found=0)
    # The right to run was checked when the batch was made. What remains of its caller is whose runs it reaches.
    user_id = batch["user_id"] if batch["limited_to_user"] else None
    who = Principal(job.tenant, batch["created_by"], frozenset({"runner"}), user_id)
    only, cursor = RunFilter.model_validate(batch["filter"]), job.payload.get("cursor")
    batch["as_of"] = datetime.fromisoformat(job.payload["as_of"]) if "as_of" in job.payload else batch["created_at"]
    search = Search(who.scope, started_by(only, batch["as_of"]), batch["queue"])
    query = await search.page(database, runs.c["id", "created_at"], PAGE, cursor)
    found, more = await newest_first(database, runs, query, PAGE, cursor)
    try:
        if found and batch["action"] == "retry" and await _has_backlog(database, job):
            raise _QueueFull
        for run in found:
            began = time.monotonic()
            await database.transact(_advance, job, who, batch, run)
            fault_point("batch.after_run")
            await asyncio.sleep(min((time.monotonic() - began) * _REST, _LONGEST_REST))
    except _QueueFull:
        return Result(problem="It is waiting for room in the tenant's queue", retry_in=_WAIT_SECONDS, counts=False)
    except _Stopped:
        return Result(found=0)
    if more:
        return Result(retry_in=0, counts=False)
    return Result(found=batch["matched"], write=lambda tx: _close(tx, job, batch))


async def _has_backlog(reader: Reader, job: JobRow) -> bool:
    queue = job.queue.removeprefix(jobs.standalone_queue(""))
    ready = Scope(job.tenant).select(runs, runs.c.ready_at).where(runs.c.queue == queue, runs.c.ready_at <= reader.now)
    return bool(
        await reader.scalar(select(func.count()).select_from(ready.limit(MAX_BACKLOG).subquery())) == MAX_BACKLOG
    )


async def _advance(tx: Transaction, job: JobRow, who: Principal, batch: Json, run: Json) -> None:
    try:
        reason = await _act(tx, who, batch, run["id"])
    except (Conflict, Forbidden, LimitReached, NotFound) as refusal:  # each is raised before anything is written
        reason = refusal.code
    # The job is locked after the run. If it is no longer this worker's, the run's change is rolled back.
    if not await jobs.save_progress(tx, job, job.payload | {"cursor": cursor_after(run)}):
        raise _Stopped
    if not (counts := await _counts(tx, job)):
        raise _Stopped
    done, skipped = counts["done"] + (reason is None), Counter(counts["skipped_for"]) + Counter(filter(None, [reason]))
    await _save(tx, job, done=done, skipped_for=dict(skipped), matched=max(counts["matched"], done + skipped.total()))


async def _act(tx: Transaction, who: Principal, batch: Json, run_id: str) -> str | None:
    """Return the reason if the run is skipped."""
    limits = await get_limits(tx, who.tenant)
    if batch["action"] == "retry":
        await quotas.hold_queue(tx, who.tenant, limits)
    run = await ending.lock_with_session(tx, who.scope, run_id)
    if any(batch["filter"].get(name) not in (None, getattr(run, name)) for name in ("status", "error_code")):
        return _CHANGED
    if run.status not in APPLIES_TO[batch["action"]]:
        return run.status
    if batch["action"] == "cancel":
        await ending.cancel(tx, who, run_id)
        return None
    if run.finished_at and run.finished_at > batch["as_of"]:  # someone may just have cancelled it on purpose
        return "ended_later"
    limits.require_active()
    try:
        await quotas.require_room(tx, who.tenant, limits)
    except LimitReached:
        if limits.effective.max_queued == 0:  # there will never be room
            raise
        raise _QueueFull from None
    await deciding.retry(tx, who, run_id)
    return None


async def _close(tx: Transaction, job: JobRow, batch: Json) -> None:
    """Account for the runs that stopped matching before their turn, so that the counts add up."""
    await store.forget_free_text(tx, job.tenant, batch["id"], batch["filter"])
    counts = await _counts(tx, job)
    if counts and (gone := counts["matched"] - counts["done"] - sum(counts["skipped_for"].values())):
        await _save(
            tx, job, skipped_for=counts["skipped_for"] | {_CHANGED: gone + counts["skipped_for"].get(_CHANGED, 0)}
        )


async def _counts(tx: Transaction, job: JobRow) -> Json | None:
    query = Scope(job.tenant).select(batches, *batches.c["matched", "done", "skipped_for"])
    return await tx.first(query.where(batches.c.job_id == job.id))


async def _save(tx: Transaction, job: JobRow, **values: object) -> None:
    await tx.execute(Scope(job.tenant).update(batches).where(batches.c.job_id == job.id).values(values))


HANDLERS = {JOB_KIND: Handler(_work, has_run=False)}
