"""Fires timers, and expires and escalates approvals."""

from perdure.db.database import Database
from perdure.operations.deadlines import pass_deadline
from perdure.runs import waits

_AT_ONCE = 200


async def pass_deadlines(database: Database) -> bool:
    due = await waits.due(database, _AT_ONCE)
    for tenant, run_id, seq in due:
        await database.transact(pass_deadline, tenant, run_id, seq)
    return len(due) == _AT_ONCE
