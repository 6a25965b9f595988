"""Durable jobs that follow from a run: queued in its transaction, claimed under a lease, and applied once.

Locks are taken in this order: session, run, job.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import Float, Update, bindparam, insert, literal, or_, select

from perdure.db.dialects import database_time
from perdure.db.scope import Scope
from perdure.db.tables.jobs import jobs
from perdure.db.tables.runs import runs
from perdure.db.transaction import Reader, Transaction
from perdure.ids import new_id
from perdure.records import Page, Record
from perdure.runs import rows
from perdure.runs.commits import USAGE_COLUMNS, Spent, Write
from perdure.runs.rows import RunRow
from perdure.tenants.principal import Principal
from perdure.tenants.usage import Charge, record_late
from perdure.text import Json

JobKind = Literal["facts", "signals", "store"]
JobStatus = Literal["waiting", "pending", "completed", "failed"]

_INSERT = insert(jobs)
_FREE = or_(jobs.c.lease_expires_at.is_(None), jobs.c.lease_expires_at < database_time(literal(0, Float)))
_DUE = (
    select(jobs.c.tenant, jobs.c.id)
    .where(jobs.c.queue == bindparam("of_queue"), jobs.c.due_at <= bindparam("now"), _FREE)
    .order_by(jobs.c.due_at)
    .limit(bindparam("limit"))
)


@dataclass(frozen=True, kw_only=True)
class JobRow:
    tenant: str
    id: str
    run_id: str
    user_id: str
    app_id: str
    session_id: str
    queue: str
    kind: JobKind
    status: JobStatus
    attempts: int = 0
    due_at: datetime | None
    lease_expires_at: datetime | None = None
    created_at: datetime
    finished_at: datetime | None = None
    found: int | None = None
    problem: str | None = None
    payload: Json


class Job(Record):
    """Work that a run left to be done after it."""

    id: str
    kind: JobKind
    """Extracting `facts` or `signals`, or writing to a memory `store` of your own."""
    status: JobStatus
    """`waiting` is for the end of the session."""
    attempts: int
    found: int | None
    problem: str | None
    """Why the last attempt failed, or what was dropped from its result."""
    due_at: datetime | None
    created_at: datetime
    finished_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Result:
    found: int | None = None
    """None if it failed."""
    problem: str | None = None
    write: Write | None = None
    retry_in: float | None = None
    payload: Json | None = None
    """What the next attempt starts from, if that has changed."""


def jobs_topic(queue: str) -> str:
    return f"jobs/{queue}"


async def enqueue(
    tx: Transaction, run: RunRow, kind: JobKind, payload: Json, *, user_id: str, wait: float | None = None
) -> None:
    job = JobRow(
        tenant=run.tenant,
        id=new_id("job"),
        run_id=run.id,
        user_id=user_id,
        app_id=run.app_id,
        session_id=run.session_id,
        queue=run.queue,
        kind=kind,
        status="pending" if wait is None else "waiting",
        due_at=tx.now + timedelta(seconds=wait or 0),
        created_at=tx.now,
        payload=payload,
    )
    await tx.execute(_INSERT, vars(job))
    if wait is None:
        tx.notify(jobs_topic(run.queue))


async def due(reader: Reader, queue: str, limit: int, except_tenants: Collection[str]) -> list[tuple[str, str]]:
    query = _DUE.where(jobs.c.tenant.not_in(except_tenants)) if except_tenants else _DUE
    found = await reader.all(query, {"of_queue": queue, "now": reader.now, "limit": limit})
    return [(row["tenant"], row["id"]) for row in found]


async def lock_if_due(tx: Transaction, tenant: str, id: str) -> JobRow | None:
    query = Scope(tenant).select(jobs).where(jobs.c.id == id, jobs.c.due_at <= tx.now, _FREE)
    row = await tx.first(query.with_for_update(skip_locked=True))
    return JobRow(**row) if row else None


async def take(tx: Transaction, job: JobRow, lease_seconds: float) -> JobRow:
    """The caller holds its lock."""
    taken = change(job).values(status="pending", attempts=job.attempts + 1, lease_expires_at=_in(lease_seconds))
    return JobRow(**await tx.one(taken.returning(jobs)))


async def renew(tx: Transaction, job: JobRow, lease_seconds: float) -> None:
    await tx.execute(_held(job).values(lease_expires_at=_in(lease_seconds)))


async def hand_back(tx: Transaction, job: JobRow, spent: Spent, charges: Sequence[Charge] = ()) -> None:
    await settle(tx, job, Result(retry_in=0, problem=job.problem), spent, charges)


async def settle(tx: Transaction, job: JobRow, result: Result, spent: Spent, charges: Sequence[Charge] = ()) -> bool:
    """Apply the result, unless the job has been taken over. Return False if it has been erased."""
    scope = Scope(job.tenant)
    await tx.first(scope.select(runs, runs.c.id).where(runs.c.id == job.run_id).with_for_update(key_share=True))
    stored = await tx.first(scope.select(jobs).where(jobs.c.id == job.id).with_for_update())
    if stored is None or stored["attempts"] != job.attempts:
        await add_usage(tx, job.tenant, job.run_id, spent)  # the provider bills it all the same
        await record_late(tx, charges, erased=stored is None)
        return stored is not None
    if stored["lease_expires_at"] is None:  # this very call, again, after a lost acknowledgement
        return True
    await add_usage(tx, job.tenant, job.run_id, spent)
    await record_late(tx, charges, erased=False)
    values: Json = {"lease_expires_at": None, "problem": result.problem, "found": result.found}
    if result.retry_in is None:
        status = "failed" if result.found is None else "completed"
        values |= {"status": status, "due_at": None, "finished_at": tx.now, "payload": {}}
    else:
        values |= {"due_at": tx.now + timedelta(seconds=result.retry_in), "payload": result.payload or job.payload}
    await tx.execute(change(job).values(values))
    if result.write:
        await result.write(tx)
    return True


async def add_usage(tx: Transaction, tenant: str, run_id: str, spent: Spent) -> None:
    """The one place where a job's model calls are accounted."""
    if more := {name: runs.c[name] + amount for name in USAGE_COLUMNS if (amount := getattr(spent, name))}:
        await tx.execute(Scope(tenant).update(runs).where(runs.c.id == run_id).values(more))


async def drop_open(tx: Transaction, tenant: str, user_id: str, *conditions: Any) -> None:
    """A worker that is in the middle of one writes nothing."""
    await tx.execute(Scope(tenant, user_id).delete(jobs).where(jobs.c.due_at.is_not(None), *conditions))


async def any_under_way(reader: Reader, tenant: str, queue: str, kinds: Collection[JobKind]) -> bool:
    """Being worked on, or due. One that waits for its session's end, or to be tried again, is neither."""
    query = Scope(tenant).select(jobs, jobs.c.id).where(jobs.c.queue == queue, jobs.c.due_at <= reader.now)
    return bool(await reader.first(query.where(jobs.c.kind.in_(kinds)).limit(1)))


async def list_jobs(reader: Reader, who: Principal, run_id: str) -> Page[Job]:
    who.require("read")
    run = await rows.get(reader, who.scope, run_id)
    query = Scope(run.tenant).select(jobs).where(jobs.c.run_id == run.id)
    found = sorted(await reader.all(query), key=lambda row: (row["created_at"], row["id"]))
    return Page(data=[Job.model_validate(row) for row in found])


def change(job: JobRow) -> Update:
    return Scope(job.tenant).update(jobs).where(jobs.c.id == job.id)


def _held(job: JobRow) -> Update:
    return change(job).where(jobs.c.attempts == job.attempts, jobs.c.lease_expires_at.is_not(None))


def _in(seconds: float) -> database_time:
    return database_time(literal(seconds, Float))
