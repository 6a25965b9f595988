"""Recovers the runs of a worker that has died, frozen or been replaced."""

import logging
from collections.abc import Mapping

from perdure.db.scope import Scope
from perdure.db.transaction import Transaction
from perdure.runs import approvals, commits, events, journal, rows, transitions, waits
from perdure.runs.ending import end_run, lock_with_session, withdraw
from perdure.runs.events import NewEvent
from perdure.runs.publish import audit_call
from perdure.runs.rollback_plan import SETTLEMENT, reference
from perdure.runs.rows import RunRow
from perdure.runs.step_types import CallStep
from perdure.runs.transitions import Ending

log = logging.getLogger(__name__)

MAX_CRASHES = 5


async def take_back(tx: Transaction, tenant: str, run_id: str, attempt: int, *, crashed: bool) -> bool:
    """Requeue a run that nobody is running. Return False if it is no longer on that attempt."""
    run = await lock_with_session(tx, Scope(tenant), run_id)
    if (run.status, run.attempt) != ("running", attempt):
        return False
    if crashed and run.crashes + 1 >= MAX_CRASHES:
        message = f"{MAX_CRASHES} workers in a row died running it, with no step finished between"
        await end_run(tx, run, Ending.failure("too_many_crashes", message))
    else:
        await events.append(tx, run, [transitions.taken_over(tx, run.worker_id)])
        await transitions.take_back(tx, run, crashed=crashed)
    return True


async def take_over(
    tx: Transaction, orphans: Mapping[str, list[tuple[str, int]]], *, crashed: bool = True
) -> list[tuple[str, str, int]]:
    """Requeue runs that nobody is running, given by tenant, in one commit. Return those that need `take_back`."""
    left = []
    for tenant, attempts in orphans.items():
        done = await transitions.take_over_many(tx, tenant, attempts, MAX_CRASHES - 1, crashed=crashed)
        left += [(tenant, run_id, attempt) for run_id, attempt in attempts if run_id not in done]
    return left


async def fail_attempt(tx: Transaction, held: RunRow, ending: Ending) -> None:
    """Fail the run on behalf of a worker that no longer knows which of its commits were applied."""
    run = await lock_with_session(tx, Scope(held.tenant), held.id)
    if run.is_held_as(held):
        await end_run(tx, run, ending)


async def fail_incompatible(tx: Transaction, tenant: str, run_id: str, missing: str) -> None:
    run = await lock_with_session(tx, Scope(tenant), run_id)
    if run.ready_at:
        message = f"No worker can run it. It needs {missing}. Deploy that, then resume the run."
        await end_run(tx, run, Ending.failure("incompatible_deploy", message))


async def record_late_result(
    tx: Transaction, held: RunRow, intent: str, step: CallStep, new_events: list[NewEvent], is_audited: bool = False
) -> bool:
    """Record the result of a stale worker's own call, if its intent is still open. Such a worker may write no more.

    That is the call's result, or, as an unfinished step, that the call was never begun. Return False to be asked
    again, while another worker has the run and could be acting on the open intent.
    """
    run = await rows.lock(tx, held.tenant, held.root_id, held.id)
    stored = await journal.read_step(tx, run, step.seq)
    if not isinstance(stored, CallStep) or not stored.intent or stored.intent.id != intent:
        if step.finished and held.epoch < tx.epoch.last_loss and not (stored and stored.finished):
            log.warning("Run %s called %s, and the database has since lost that call's intent", run.id, step.name)
        return True
    # The intent has survived, so its claim has too, even if a loss has since moved the run into a new epoch.
    if run.status == "running" and run.attempt != held.attempt:
        return False
    pending = await approvals.open_in(tx, run.tenant, [run.root_id], as_recorded=True)
    asked = [approval for approval in pending if (approval.run_id, approval.step) == (run.id, step.seq)]
    if not step.finished and stored.status == "waiting" and not asked:
        return True  # a person may have answered, and only a real result overrules that
    if run.status == "running":
        await commits.void_unsent(tx, run)
    await journal.write(tx, run, [step])
    for approval in asked:
        await withdraw(tx, run, approval, "The call's worker reported back after all.")
    await events.append(tx, run, new_events)
    for event in new_events if stored.approval_id or is_audited else ():
        await audit_call(tx, run, event.with_data(approval_id=stored.approval_id))
    await waits.settle(tx, run, step.seq)
    await _withdraw_settlement(tx, run, step.seq)
    return True


async def _withdraw_settlement(tx: Transaction, run: RunRow, seq: int) -> None:
    """A rollback may be asking a person about the call, and need not any more."""
    lineage = [await rows.find(tx, run.tenant, id) for id in (*run.ancestor_ids, run.id)]
    for root_id in (run.root_id, *(each.rolled_back_by for each in lineage if each and each.rolled_back_by)):
        await rows.lock(tx, run.tenant, root_id, root_id)
        for approval in await approvals.open_in(tx, run.tenant, [root_id], as_recorded=True):
            if approval.kind != "unknown_outcome":
                continue
            asker = await rows.lock(tx, run.tenant, root_id, approval.run_id)
            step = await journal.read_step(tx, asker, approval.step)
            if isinstance(step, CallStep) and (step.kind, step.undoes) == (SETTLEMENT, reference(run.id, seq)):
                await withdraw(tx, asker, approval, "The call's worker reported back after all.")
                await waits.settle(tx, asker, step.seq)
