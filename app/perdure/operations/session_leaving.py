"""A session's end, put off for a grace period. A page can't tell being closed from being reloaded."""

from datetime import datetime, timedelta

from perdure.db.transaction import Transaction
from perdure.operations.session_ends import move_review
from perdure.records import Record
from perdure.tenants.principal import Principal


class SessionDeadline(Record):
    session_id: str
    ends_at: datetime | None
    """Null if its end has nothing to set off: there is nothing new to extract signals from."""


async def end_after(
    tx: Transaction, who: Principal, session_id: str, user_id: str | None, app_id: str | None, seconds: float
) -> SessionDeadline:
    """Replaces the time at which the session would otherwise count as idle."""
    ends_at = tx.now + timedelta(seconds=seconds)
    moved = await move_review(tx, who, session_id, user_id, app_id, due_at=ends_at)
    return SessionDeadline(session_id=session_id, ends_at=ends_at if moved else None)
