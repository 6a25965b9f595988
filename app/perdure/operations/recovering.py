"""Puts right what a dead, frozen or outdated worker left behind."""

from perdure.approvals import store as approvals
from perdure.db.scope import Scope
from perdure.db.transaction import Transaction
from perdure.operations.ending import end_run, lock_with_session, withdraw
from perdure.runs import events, journal, rows, transitions, waits
from perdure.runs.events import NewEvent
from perdure.runs.journal import StepRow
from perdure.runs.rows import RunRow
from perdure.runs.transitions import Ending

MAX_CRASHES = 5


async def take_back(tx: Transaction, tenant: str, run_id: str, attempt: int, *, crashed: bool) -> None:
    """Requeue a run that nobody is running, if it is still on that attempt."""
    run = await lock_with_session(tx, await rows.get(tx, Scope(tenant), run_id))
    if (run.status, run.attempt) != ("running", attempt):
        return
    if crashed and run.crashes + 1 >= MAX_CRASHES:
        message = f"{MAX_CRASHES} workers in a row died running it, with no step finished between"
        await end_run(tx, run, Ending.failure("too_many_crashes", message))
        return
    await events.append(tx, run, [NewEvent("run.taken_over", tx.now, {"from_worker": run.worker_id})])
    await transitions.take_back(tx, run, crashed=crashed)


async def fail_attempt(tx: Transaction, held: RunRow, ending: Ending) -> None:
    """For a worker that no longer knows which of its commits were applied."""
    run = await lock_with_session(tx, held)
    if (run.status, run.attempt) == ("running", held.attempt):
        await end_run(tx, run, ending)


async def fail_incompatible(tx: Transaction, tenant: str, run_id: str, missing: str) -> None:
    run = await lock_with_session(tx, await rows.get(tx, Scope(tenant), run_id))
    if run.ready_at:
        message = f"No worker can run it. It needs {missing}. Deploy that, then resume the run."
        await end_run(tx, run, Ending.failure("incompatible_deploy", message))


async def record_late_result(tx: Transaction, held: RunRow, intent: str, result: StepRow, event: NewEvent) -> bool:
    """The one write that a stale worker may make: the result of its own intent, if that is still open.

    Return False to be asked again, while another worker has the run and could be acting on the open intent.
    """
    run = await rows.lock(tx, held.tenant, held.root_id, held.id)
    stored = await journal.read_step(tx, run, result.seq)
    if not stored or stored.finished or stored.data.get("intent") != intent:
        return True
    if run.status == "running" and run.attempt != held.attempt:
        return False
    await journal.write(tx, run, [result])
    for approval in await approvals.open_in(tx, run.tenant, [run.root_id], as_recorded=True):
        if (approval.run_id, approval.step) == (run.id, result.seq):
            await withdraw(tx, run, approval, "The call's result arrived after all.")
    await events.append(tx, run, [event])
    await waits.settle(tx, run, result.seq)
    return True
