"""Reads the runs, steps and approvals that a principal may see."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, case, func

from perdure.db.paging import DEFAULT_LIMIT, MAX_LIMIT, checked_limit, counted_to, newest_first, size_of
from perdure.db.scope import Scope
from perdure.db.tables.runs import approvals as approval_rows
from perdure.db.tables.runs import runs
from perdure.db.transaction import Reader
from perdure.records import Approval, ApprovalPage, ApprovalStatus, Page, Run, RunStatus, Step, Usage, WaitingReason
from perdure.requests import checked
from perdure.runs import approvals, inbox, journal, rows
from perdure.runs.result_text import result_text
from perdure.runs.rows import RunRow
from perdure.runs.search import RunFilter, Search
from perdure.runs.step_types import CallStep, JournalStep, ModelStep
from perdure.runs.waiting_reason import waiting_reasons
from perdure.runs.wording.steps import outcome_of
from perdure.tenants.principal import Principal

_LISTED = [column for column in runs.c if column.name != "terms"]


def as_run(run: RunRow, pending: list[Approval], waiting_for: Sequence[WaitingReason] = ()) -> Run:
    columns = run.columns()
    names = {"app_id": run.app_id or None, "user_id": run.user_id or None}
    needs = {"approvals": pending, "waiting_for": waiting_for}
    return Run.model_validate(columns | names | needs | {"usage": Usage.model_validate(columns)})


async def read_run(reader: Reader, run: RunRow) -> Run:
    """Return the run's record, with its pending approvals and what it waits for."""
    # The reasons are read first, so that an approval which they name is among those that are read next.
    reasons = await waiting_reasons(reader, [run])
    return as_run(run, await pending_approvals(reader, run), reasons[run.id])


def _may_have_approvals(status: RunStatus, attempt: int) -> bool:
    """Only a run that has parked has approvals. Those of its sub-agents stay pending while it wakes to make a call."""
    return status == "waiting" or (status == "queued" and attempt > 0) or (status == "running" and attempt > 1)


async def pending_approvals(reader: Reader, run: RunRow) -> list[Approval]:
    if not _may_have_approvals(run.status, run.attempt):
        return []
    pending = await approvals.open_in(reader, run.tenant, [run.root_id])
    if pending and run.parent_id:
        within = {run.id, *(other.id for other in await rows.descendants(reader, run))}
        return [approval for approval in pending if approval.run_id in within]
    return pending


async def get_run(reader: Reader, who: Principal, run_id: str) -> Run:
    who.require("read")
    return await read_run(reader, await rows.get(reader, who.scope, run_id))


def _size_of_pending_approvals(tenant: str) -> ColumnElement[int]:
    """A listed run includes its pending approvals, so their size counts towards the page's."""
    # The coalesce keeps the planner on the index by root, and off the index of all open approvals.
    is_open = func.coalesce(approval_rows.c.settled_at, approval_rows.c.settled_at).is_(None)
    total = Scope(tenant).select(approval_rows, func.coalesce(func.sum(size_of(approval_rows.c)), 0))
    total = total.where(approval_rows.c.root_id == runs.c.id, is_open)
    return case((runs.c.status == "waiting", total.scalar_subquery()), else_=0)


async def list_runs(
    reader: Reader,
    who: Principal,
    only: RunFilter,
    limit: int = DEFAULT_LIMIT,
    cursor: str | None = None,
    *,
    queue: str | None = None,
) -> Page[Run]:
    """List top-level runs, newest first."""
    who.require("read")
    query = await Search(who.scope, only, queue).page(reader, _LISTED, limit, cursor)
    page, next_cursor = await newest_first(reader, runs, query, limit, cursor, _size_of_pending_approvals(who.tenant))
    found = [RunRow(**row) for row in page]
    reasons = await waiting_reasons(reader, found)
    waiting = [run.id for run in found if _may_have_approvals(run.status, run.attempt)]
    pending: dict[str, list[Approval]] = {}
    for approval in await approvals.open_in(reader, who.tenant, waiting) if waiting else ():
        pending.setdefault(approval.root_id, []).append(approval)
    return Page(data=[as_run(run, pending.get(run.id, []), reasons[run.id]) for run in found], next_cursor=next_cursor)


async def list_steps(
    reader: Reader, who: Principal, run_id: str, limit: int = MAX_LIMIT, cursor: str | None = None
) -> Page[Step]:
    who.require("read")
    run = await rows.get(reader, who.scope, run_id)
    found, has_more = await journal.read_page(reader, run, counted_to(cursor), checked_limit(limit))
    ids = [step.approval_id for step in found if isinstance(step, CallStep) and step.approval_id]
    asked = await approvals.by_id(reader, who.tenant, ids)
    used = await _usage_of_children(reader, run, found)
    data = [_as_step(step, run, reader.now, asked, used) for step in found]
    return Page(data=data, next_cursor=str(found[-1].seq) if has_more else None)


async def _usage_of_children(reader: Reader, run: RunRow, steps: Sequence[JournalStep]) -> dict[str, Usage]:
    """By run id. The sub-agent of a step that a fork kept is the original's child, and the original has paid for it."""
    if not (ids := [step.child_run_id for step in steps if isinstance(step, CallStep) and step.child_run_id]):
        return {}
    query = Scope(run.tenant).select(runs, runs.c.id, *runs.c[tuple(Usage.model_fields)])
    found = await reader.all(query.where(runs.c.id.in_(ids), runs.c.parent_id == run.id))
    return {row["id"]: Usage.model_validate(row) for row in found}


def _as_step(step: JournalStep, run: RunRow, now: datetime, asked: dict[str, Approval], used: dict[str, Usage]) -> Step:
    shown = {name: getattr(step, name, None) for name in Step.model_fields}
    shown["outcome"] = outcome_of(step, run.status, now, asked.get(shown["approval_id"] or ""))
    shown["child_usage"] = used.get(shown["child_run_id"] or "")
    if isinstance(step, CallStep) and step.finished_at:
        shown["result"] = result_text(step)
    elif isinstance(step, ModelStep) and step.status == "waiting":
        shown["waiting_for"] = "retry"
    return Step.model_validate(shown | {"is_error": bool(step.finished_at and shown["is_error"])})


async def get_approval(reader: Reader, who: Principal, approval_id: str) -> Approval:
    [approval] = await approvals.shown(reader, who.tenant, [await inbox.get(reader, who, approval_id)])
    return approval


async def list_approvals(
    reader: Reader,
    who: Principal,
    status: ApprovalStatus | None = None,
    run_id: str | None = None,
    limit: int = DEFAULT_LIMIT,
    cursor: str | None = None,
    **filters: object,
) -> ApprovalPage:
    """`filters` are the other fields of `ApprovalFilter`."""
    only = checked(inbox.ApprovalFilter, status=status, run_id=run_id, **filters)
    return await inbox.page(reader, who, only, limit, cursor)
