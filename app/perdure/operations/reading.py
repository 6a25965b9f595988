"""Runs, steps and approvals as a principal may see them."""

from dataclasses import dataclass
from itertools import accumulate

from sqlalchemy import func, literal_column

from perdure.approvals import store as approvals
from perdure.db.paging import DEFAULT_LIMIT, MAX_LIMIT, checked_limit, counted_to, newest_first
from perdure.db.tables.runs import runs
from perdure.db.transaction import Reader
from perdure.ids import is_label
from perdure.records import Approval, ApprovalStatus, Page, Run, RunStatus, Step, Usage
from perdure.runs import journal, rows
from perdure.runs.journal import StepRow
from perdure.runs.rows import RunRow
from perdure.tenants.principal import Principal

_MAX_PAGE_CHARS = 32_000_000
_SENT = func.length(runs.c.input) + func.length(runs.c.options)
_SIZE = (_SENT + func.coalesce(func.length(runs.c.output), 0)).label("size")
_SHOWN_OF_A_STEP = (
    "message",
    "usage",
    "turn",
    "arguments",
    "result",
    "is_error",
    "error",
    "approval_id",
    "child_run_id",
)


@dataclass(frozen=True)
class RunFilter:
    status: RunStatus | None = None
    agent: str | None = None
    app_id: str | None = None
    user_id: str | None = None
    session_id: str | None = None


def as_run(run: RunRow, pending: list[Approval]) -> Run:
    columns = run.columns()
    names = {"app_id": run.app_id or None, "user_id": run.user_id or None}
    return Run.model_validate(columns | names | {"usage": Usage.model_validate(columns), "approvals": pending})


async def pending_approvals(reader: Reader, run: RunRow) -> list[Approval]:
    """A parent is parked for as long as its sub-agents are unfinished, so only a waiting run has any."""
    if run.status != "waiting":
        return []
    pending = await approvals.open_in(reader, run.tenant, [run.root_id])
    if pending and run.parent_id:
        within = {run.id, *(other.id for other in await rows.descendants(reader, run))}
        return [approval for approval in pending if approval.run_id in within]
    return pending


async def get_run(reader: Reader, who: Principal, run_id: str) -> Run:
    who.require("read")
    run = await rows.get(reader, who.scope, run_id)
    return as_run(run, await pending_approvals(reader, run))


async def list_runs(
    reader: Reader, who: Principal, only: RunFilter, limit: int = DEFAULT_LIMIT, cursor: str | None = None
) -> Page[Run]:
    """Top-level runs, newest first. A page of very large ones is cut short, and its cursor goes on from there."""
    who.require("read")
    wanted = {name: value for name, value in vars(only).items() if value is not None}
    if not all(map(is_label, wanted.values())):
        return Page(data=[])
    query = who.scope.select(runs, runs.c.id, runs.c.created_at, _SIZE).where(
        *(runs.c[name] == value for name, value in wanted.items())
    )
    # Each of these says "top-level" in the words of the partial index that fits.
    query = query.where(runs.c.position.is_not(None) if only.session_id else runs.c.parent_id.is_(None))
    if only.user_id or who.user_id:
        query = query.where(runs.c.user_id != literal_column("''"))
    listed, next_cursor = await newest_first(reader, runs, query, limit, cursor)
    fitting = 1 + sum(total <= _MAX_PAGE_CHARS for total in list(accumulate(row["size"] for row in listed))[1:])
    if fitting < len(listed):
        listed, next_cursor = await newest_first(reader, runs, query, fitting, cursor)
    ids = [row["id"] for row in listed]
    whole = {row["id"]: row for row in await reader.all(who.scope.select(runs).where(runs.c.id.in_(ids)))}
    found = [whole[run_id] for run_id in ids if run_id in whole]
    waiting = [row["id"] for row in found if row["status"] == "waiting"]
    pending: dict[str, list[Approval]] = {}
    for approval in await approvals.open_in(reader, who.tenant, waiting) if waiting else ():
        pending.setdefault(approval.root_id, []).append(approval)
    return Page(data=[as_run(RunRow(**row), pending.get(row["id"], [])) for row in found], next_cursor=next_cursor)


async def list_steps(
    reader: Reader, who: Principal, run_id: str, limit: int = MAX_LIMIT, cursor: str | None = None
) -> Page[Step]:
    who.require("read")
    run = await rows.get(reader, who.scope, run_id)
    found = await journal.read_page(reader, run, counted_to(cursor), checked_limit(limit) + 1)
    next_cursor = str(found[limit - 1].seq) if len(found) > limit else None
    return Page(data=[_as_step(step) for step in found[:limit]], next_cursor=next_cursor)


def _as_step(step: StepRow) -> Step:
    return Step(
        seq=step.seq,
        kind=step.kind,
        name=step.name,
        status=step.status,
        started_at=step.started_at,
        finished_at=step.finished_at,
        waiting_for=step.data.get("waiting_for") if step.status == "waiting" else None,
        **{name: step.data[name] for name in _SHOWN_OF_A_STEP if name in step.data},
    )


async def get_approval(reader: Reader, who: Principal, approval_id: str) -> Approval:
    who.require("read")
    return await approvals.get(reader, who.scope, approval_id)


async def list_approvals(
    reader: Reader,
    who: Principal,
    status: ApprovalStatus | None = None,
    run_id: str | None = None,
    limit: int = DEFAULT_LIMIT,
    cursor: str | None = None,
) -> Page[Approval]:
    """Newest first. A top-level run's include its sub-agents'."""
    who.require("read")
    return await approvals.page(reader, who.scope, status, run_id, limit, cursor)
