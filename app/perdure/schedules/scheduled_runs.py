"""Starts a due schedule's run. The same commit moves the schedule to its next time, so no time starts two runs."""

from datetime import datetime, timedelta

from perdure.db.transaction import Transaction
from perdure.records import RunError
from perdure.runs import ending, rows
from perdure.runs.submitting import Submission, submit
from perdure.schedules import permissions, store
from perdure.schedules.records import Firing, Outcome
from perdure.schedules.store import ScheduleRow
from perdure.spec.conditions import FIXED_METADATA, FROM_USER
from perdure.spec.cron import latest_time
from perdure.tenants.principal import Principal
from perdure.text import digest

MISSED_AFTER = timedelta(seconds=60)


async def fire_schedule(tx: Transaction, seen: ScheduleRow, version: str, variant: str | None = None) -> bool:
    """Start the run with the agent's pinned `version`, or skip it. Return False if another worker got there first."""
    if not (row := await store.take(tx, seen)) or not (time := _due_time(tx, row)):
        return False
    last = await rows.find(tx, row.tenant, row.last_run_id) if row.last_run_id else None
    unfinished = last.id if last and not last.ended else None
    if reason := await permissions.why_unauthorised(tx, row):
        row.paused, row.paused_reason = True, reason
        await _advance(tx, row, time, "skipped", reason=RunError(code="starter_unauthorised", message=reason))
    elif row.plan["missed"] == "skip" and tx.now - time > MISSED_AFTER:
        why = RunError(code="missed", message="No worker was there at the time")
        await _advance(tx, row, time, "skipped", reason=why)
    elif unfinished and row.plan["overlap"] == "skip":
        why = RunError(code="overlap", message=f"Its last run, {unfinished}, had not ended")
        await _advance(tx, row, time, "skipped", reason=why)
    else:
        limited_to = row.user_id if row.plan.get(FROM_USER) else None
        request = row.run_request(time)
        fixed = {key: value for key, value in request.metadata.items() if key in row.plan.get(FIXED_METADATA, ())}
        who = Principal(row.tenant, row.started_by, frozenset({"runner"}), limited_to, fixed_metadata=fixed)
        run_id = f"run_{digest({'schedule': row.id, 'time': time.isoformat()})}"
        await submit(tx, Submission(who, request, version, row.queue, run_id, True, variant=variant, due_at=time))
        if unfinished not in (None, run_id) and row.plan["overlap"] == "cancel":
            await ending.cancel(tx, who, str(unfinished))
        await _advance(tx, row, time, "started", run_id=run_id)
    return True


async def fail_schedule(tx: Transaction, seen: ScheduleRow, reason: RunError) -> bool:
    """Record why no run could start, and move on to the next time."""
    if not (row := await store.take(tx, seen)) or not (time := _due_time(tx, row)):
        return False
    await _advance(tx, row, time, "failed", reason=reason)
    return True


def _due_time(tx: Transaction, row: ScheduleRow) -> datetime | None:
    if row.next_at is None or row.next_at > tx.now:
        return None
    return latest_time(row.plan["cron"], row.plan["timezone"], row.next_at, tx.now)


async def _advance(
    tx: Transaction,
    row: ScheduleRow,
    time: datetime,
    outcome: Outcome,
    run_id: str | None = None,
    reason: RunError | None = None,
) -> None:
    since = None if row.next_at == time else row.next_at
    row.record(Firing(scheduled_for=time, at=tx.now, outcome=outcome, run_id=run_id, reason=reason, missed_since=since))
    row.plan_from(tx.now)
    await store.save(tx, row)
