"""Says what a caller may do with a run now. It asks the same checks that refuse those requests, and changes nothing."""

from collections.abc import Awaitable

from perdure.db.transaction import Reader
from perdure.errors import Conflict, Forbidden, InvalidRequest, LimitReached
from perdure.records import Record
from perdure.requests import ForkRequest, checked
from perdure.runs import deciding, forking, rolling_back, rows
from perdure.runs.rows import RunRow
from perdure.tenants.limits import get_limits
from perdure.tenants.principal import Principal


class RunAction(Record):
    allowed: bool
    code: str | None = None
    """Why not, as the code of the error that the request would get. `nothing_to_do` means that it would change
    nothing."""
    message: str | None = None


class RunActions(Record):
    """The answers hold for this caller at this moment. The request itself is checked again."""

    cancel: RunAction
    retry: RunAction
    """Continuing a failed or cancelled run, with `retry` or `resume`."""
    rollback: RunAction
    fork: RunAction
    """From `from_step` if that was given, and with the pinned definition."""
    fork_with_result: RunAction | None = None
    """A fork that gives the step at `from_step` another result. Null without `from_step`."""


class _NothingToDo(Conflict):
    def __init__(self, message: str) -> None:
        super().__init__(message, code="nothing_to_do")


async def get_actions(reader: Reader, who: Principal, run_id: str, from_step: int | None = None) -> RunActions:
    who.require("read")
    run = await rows.get(reader, who.scope, run_id)
    plain = checked(ForkRequest, from_step=from_step)
    corrected = ForkRequest(from_step=from_step, result=None) if from_step else None
    return RunActions(
        cancel=await _tried(_cancel(who, run)),
        retry=await _tried(_retry(reader, who, run)),
        rollback=await _tried(_rollback(reader, who, run)),
        fork=await _tried(_fork(reader, who, run, plain)),
        fork_with_result=await _tried(_fork(reader, who, run, corrected)) if corrected else None,
    )


async def _tried(checks: Awaitable[None]) -> RunAction:
    try:
        await checks
    except (Conflict, Forbidden, InvalidRequest, LimitReached) as refusal:
        return RunAction(allowed=False, code=refusal.code, message=refusal.message)
    return RunAction(allowed=True)


async def _cancel(who: Principal, run: RunRow) -> None:
    if run.ended:
        raise _NothingToDo(f"Run {run.id} has already ended")
    who.require("run")


async def _retry(reader: Reader, who: Principal, run: RunRow) -> None:
    if run.status not in deciding.RESTARTABLE:
        raise _NothingToDo(f"Run {run.id} is {run.status}, so there is nothing to retry")
    who.require("run")
    await deciding.require_restartable(reader, run)


async def _rollback(reader: Reader, who: Principal, run: RunRow) -> None:
    if run.rolled_back_by:
        raise _NothingToDo(f"Run {run.id} already has a rollback, run {run.rolled_back_by}")
    rolling_back.require_allowed(who, run)
    await rolling_back.require_possible(reader, run)


async def _fork(reader: Reader, who: Principal, run: RunRow, request: ForkRequest) -> None:
    forking.require_allowed(who, run)
    limits = await get_limits(reader, run.tenant)
    limits.require_active()
    await forking.plan(reader, who, run, request, limits)
