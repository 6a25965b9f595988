"""Says whether the database may have lost commits, and which runs that leaves in doubt."""

from datetime import datetime

from sqlalchemy import func, select

from perdure.db.epochs import CAUSES, LATEST, Cause
from perdure.db.scope import Scope
from perdure.db.tables.epochs import epochs
from perdure.db.tables.runs import runs
from perdure.db.transaction import Reader, Row, Transaction
from perdure.errors import Conflict
from perdure.records import Record
from perdure.runs import audit, rows
from perdure.tenants.principal import Principal

MAX_COUNTED = 10_000
_LAST_LOSS = select(epochs).where(
    epochs.c.number == LATEST.with_only_columns(epochs.c.last_loss).correlate(None).scalar_subquery(),
    epochs.c.last_loss > 0,
)
_NEWEST = select(epochs).order_by(epochs.c.number.desc()).limit(100)


class DatabaseEpoch(Record):
    """It begins when Perdure notices that the database has been promoted or restored."""

    number: int
    began_at: datetime
    cause: Cause
    reason: str
    """The cause, in words."""


class DatabaseStatus(Record):
    last_loss: DatabaseEpoch | None
    """The latest epoch before which commits may be missing."""
    runs_in_doubt: int
    """The caller's unfinished top-level runs whose writes must be settled first. Counting stops at 10,000."""


def _as_epoch(row: Row) -> DatabaseEpoch:
    return DatabaseEpoch(
        number=row["number"], began_at=row["began_at"], cause=row["cause"], reason=CAUSES[row["cause"]]
    )


async def last_loss(reader: Reader) -> DatabaseEpoch | None:
    row = await reader.first(_LAST_LOSS)
    return _as_epoch(row) if row else None


async def list_epochs(reader: Reader) -> list[DatabaseEpoch]:
    """The latest hundred, newest first."""
    return [_as_epoch(row) for row in await reader.all(_NEWEST)]


async def status(reader: Reader, who: Principal) -> DatabaseStatus:
    who.require("read")
    loss = await last_loss(reader)
    return DatabaseStatus(last_loss=loss, runs_in_doubt=await _count_in_doubt(reader, who.scope, loss) if loss else 0)


async def _count_in_doubt(reader: Reader, scope: Scope, loss: DatabaseEpoch) -> int:
    unfinished = runs.c.parent_id.is_(None), runs.c.status.in_(("queued", "running", "waiting"))
    found = scope.select(runs, runs.c.id).where(*unfinished, runs.c.first_epoch < loss.number).limit(MAX_COUNTED)
    return int(await reader.scalar(select(func.count()).select_from(found.subquery())))


async def clear_run(tx: Transaction, who: Principal, run_id: str) -> None:
    """Take an admin's word that a run and its sub-agents made no write which their journals lack."""
    who.whole_tenant()
    seen = await rows.get(tx, who.scope, run_id)
    if seen.parent_id:
        raise Conflict(f"{seen.id} is a sub-agent's run; clear {seen.root_id} instead", code="not_top_level")
    run, loss = await rows.lock(tx, seen.tenant, seen.id, seen.id), await last_loss(tx)
    if loss and run.first_epoch < loss.number:
        tree = [run.id, *(child.id for child in await rows.descendants(tx, run))]
        await tx.execute(Scope(run.tenant).update(runs).where(runs.c.id.in_(tree)).values(first_epoch=loss.number))
        await audit.append(tx, run, None, "run.cleared", {"epoch": loss.number}, actor=who.name, via=who.via)
