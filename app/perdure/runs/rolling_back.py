"""Starts the run that rolls another back, when someone asks for it or the agent's `rollback_on` says so."""

from collections.abc import Sequence

from perdure.db.transaction import Reader, Transaction
from perdure.errors import Conflict
from perdure.ids import new_id
from perdure.runs import audit, rows, sessions, transitions, versions
from perdure.runs.rows import RunRow
from perdure.spec.conditions import FIXED_METADATA, FROM_USER
from perdure.tenants.limits import get_limits
from perdure.tenants.principal import Principal


async def request(tx: Transaction, who: Principal, run_id: str) -> tuple[RunRow, bool]:
    """Return the run's rollback, and whether this made it. A budget that has run out does not refuse it."""
    who.require("run")
    seen = await rows.get(tx, who.scope, run_id)
    require_allowed(who, seen)
    await sessions.lock(tx, seen)
    run = await rows.lock(tx, seen.tenant, seen.id, seen.id)
    if run.rolled_back_by:
        return await rows.get(tx, who.scope, run.rolled_back_by), False
    await require_possible(tx, run)
    return await _start(tx, run, who), True


def require_allowed(who: Principal, run: RunRow) -> None:
    who.whole_tenant("run")  # otherwise a customer could refund their own order, with no gate in the way
    who.require_start(run.agent, run.metadata)
    if run.parent_id:
        raise Conflict(f"{run.id} is a sub-agent's run; roll back {run.root_id} instead", code="not_top_level")


async def require_possible(reader: Reader, run: RunRow) -> None:
    if run.rollback_of:
        raise Conflict(f"{run.id} is a rollback, which can't be rolled back", code="is_rollback")
    if not run.ended:
        raise Conflict(f"Run {run.id} is {run.status}. Cancel it, or wait for its end", code="run_not_ended")
    (await get_limits(reader, run.tenant)).require_active()
    if await sessions.is_being_erased(reader, run):
        raise Conflict(f"Run {run.id} is being erased", code="being_erased")


async def after_end(tx: Transaction, ended: Sequence[RunRow], status: str) -> None:
    """Apply `rollback_on` to a run that has just ended, and to the sub-agents that were cancelled with it.

    Each run comes before those below it, since its rollback covers them.
    """
    covered: set[str] = set()
    for run in ended:
        if run.rollback_of or covered.intersection(run.ancestor_ids):
            continue
        is_wanted = (status if run is ended[0] else "cancelled") in await versions.rollback_on(tx, run)
        if is_wanted and not await sessions.is_being_erased(tx, run):
            await _start(tx, run, None)
            covered.add(run.id)


async def require_resumable(reader: Reader, run: RunRow) -> None:
    """A run must not go on from writes that have been undone, and a rollback needs the journal that it undoes."""
    if run.rolled_back_by:
        raise Conflict(f"Run {run.id} has been rolled back, by run {run.rolled_back_by}", code="rolled_back")
    if run.rollback_of:
        first = await rows.find(reader, run.tenant, run.rollback_of)
        if not first or first.rolled_back_by != run.id:
            raise Conflict(f"Run {run.rollback_of}, which this rolls back, has been deleted", code="run_deleted")


async def _start(tx: Transaction, run: RunRow, who: Principal | None) -> RunRow:
    """It has a session of its own, so that it neither waits behind the first run's successors nor is their history."""
    rollback = RunRow(
        tenant=run.tenant,
        id=(id := new_id("run")),
        root_id=id,
        queue=run.queue,
        priority=run.priority,
        agent=run.agent,
        version=run.version,
        app_id=run.app_id,
        user_id=run.user_id,
        session_id=new_id("ses"),
        started_by=who.name if who else run.started_by,
        ready_at=tx.now,
        created_at=tx.now,
        options={key: run.options[key] for key in (FROM_USER, FIXED_METADATA) if key in run.options},
        metadata=run.metadata,
        input=f"Roll back {run.id}",
        rollback_of=run.id,
        epoch=tx.epoch.number,
        first_epoch=run.first_epoch,
    )
    await sessions.join(tx, rollback)
    await transitions.create(tx, rollback)
    await transitions.mark_rolled_back(tx, run, rollback.id)
    content = {"rollback": rollback.id, "automatic": who is None}
    asker = {"actor": who.name, "via": who.via} if who else {}
    await audit.append(tx, run, None, "rollback.requested", content, **asker)
    return rollback
