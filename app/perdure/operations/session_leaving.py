"""A session's end, put off for a grace period. A page can't tell being closed from being reloaded."""

from datetime import datetime, timedelta

from perdure.db.scope import Scope
from perdure.db.tables.jobs import jobs as job_table
from perdure.db.transaction import Transaction
from perdure.errors import NotFound
from perdure.ids import is_label
from perdure.records import Record
from perdure.runs import sessions
from perdure.tenants.principal import Principal
from perdure.text import printable


class SessionDeadline(Record):
    session_id: str
    ends_at: datetime | None
    """Null if its end has nothing to set off: there is nothing new to extract signals from."""


async def end_after(
    tx: Transaction, who: Principal, session_id: str, user_id: str | None, app_id: str | None, seconds: float
) -> SessionDeadline:
    """Replaces the time at which the session would otherwise count as idle."""
    who.require("run")
    user, app, run = user_id or who.user_id or "", app_id or "", None
    if who.user_id in (None, user) and all(map(is_label, [session_id, *filter(None, (user, app))])):
        run = await sessions.current(tx, who.tenant, app, user, session_id)
    if run is None:
        raise NotFound(
            f"There is no session '{printable(session_id[:60])}'. Give the user_id and app_id that its runs have"
        )
    await sessions.lock(tx, run)
    ends_at, job = tx.now + timedelta(seconds=seconds), job_table.c
    waiting = job.session_id == session_id, job.app_id == app, job.due_at.is_not(None), job.status == "waiting"
    move = Scope(who.tenant, user).update(job_table).where(*waiting).values(due_at=ends_at)
    moved = await tx.scalars(move.returning(job.id))
    return SessionDeadline(session_id=session_id, ends_at=ends_at if moved else None)
