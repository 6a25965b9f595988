"""The audit trail: what was asked of people, what they said, what then ran, and who changed the rules."""

import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import ColumnElement, Select, bindparam, false, func, insert, select

from perdure.db.paging import DEFAULT_LIMIT, newest_first
from perdure.db.scope import BOUND
from perdure.db.substrings import has_parts
from perdure.db.tables.audit import audit
from perdure.db.transaction import Reader, Transaction
from perdure.errors import InvalidRequest
from perdure.ids import is_label
from perdure.records import OutcomeText, Page, Record
from perdure.runs.inbox import MAX_TOTAL, Order
from perdure.runs.rows import RunRow
from perdure.runs.wording import trail
from perdure.spec.gate import DecisionKind
from perdure.tenants.principal import Principal
from perdure.text import Json

EntryType = Literal[
    "approval.requested",
    "approval.voted",
    "approval.decided",
    "approval.escalated",
    "approval.stage_opened",
    "approval.reassigned",
    "approval.commented",
    "approver.changed",
    "approver.removed",
    "approval.expired",
    "approval.cancelled",
    "tool.started",
    "tool.finished",
    "settings.changed",
    "rollout.changed",
    "rollback.requested",
    "rollback.listed",
    "batch.started",
    "batch.cancelled",
    "run.forked",
    "run.cleared",
]
_BATCH = 200
_WORDED_AT_ONCE = 25
_INSERT = insert(audit)
_LAST = (
    BOUND.select(audit, audit.c.position, audit.c.created_at)
    .where(audit.c.approval_id == bindparam("of_approval"))
    .order_by(audit.c.position.desc())
    .limit(1)
)


class AuditEntry(Record):
    id: str
    created_at: datetime
    type: str
    approval_id: str | None
    run_id: str | None
    """Null for a change that concerns no run, such as one to the tenant's settings."""
    root_id: str | None
    agent: str | None
    tool: str | None
    user_id: str | None
    """The run's user."""
    actor: str | None
    """Who voted or made the change, or, for a request, who started the run."""
    via: str | None
    """The backend that voted on the actor's behalf, or `link`."""
    decision: DecisionKind | None
    content: Json | None
    """Arguments, roles, messages and results. None once it has been erased."""
    erased_at: datetime | None
    outcome: OutcomeText = OutcomeText()
    """The entry in words. For one that ends an approval, they name every voter and every edit."""
    action: str = ""
    """One sentence for this entry alone."""


class AuditPage(Page[AuditEntry]):
    total: int = Field(description="How many match, on all pages. Counting stops at 10,000.")
    total_is_exact: bool = Field(default=True, description="False if more than `total` match.")


@dataclass(frozen=True, kw_only=True)
class AuditFilter:
    type: str | None = None
    decision: str | None = None
    approval_id: str | None = None
    run_id: str | None = None
    agent: str | None = None
    tool: str | None = None
    user_id: str | None = None
    actor: str | None = None
    via: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    settled: bool = False
    contains: str | None = None
    tool_contains: str | None = None
    person: str | None = None


async def append(
    tx: Transaction, run: RunRow, approval_id: str | None, entry_type: str, content: Json, **columns: str | None
) -> None:
    """Add an entry about a run. If it is about an approval too, the caller holds the run's lock."""
    place = await _place_in_approval(tx, run.tenant, approval_id) if approval_id else _own_place(tx)
    of_run = {"tenant": run.tenant, "run_id": run.id, "root_id": run.root_id, "user_id": run.user_id or None}
    await tx.execute(_INSERT, place | of_run | {"agent": run.agent, "type": entry_type, "content": content} | columns)


async def record_change(tx: Transaction, who: Principal, entry_type: str, content: Json, **columns: str | None) -> None:
    """Add an entry that belongs to no run. Give `user_id` if it is about a person, so that their erasure finds it."""
    entry = {"tenant": who.tenant, "type": entry_type, "actor": who.name, "via": who.via, "content": content}
    await tx.execute(_INSERT, _own_place(tx) | entry | columns)


def _own_place(tx: Transaction) -> Json:
    """The id has the time in nanoseconds, so that the entries of one transaction keep their order."""
    return {"id": f"aud_{time.time_ns():016x}{secrets.token_hex(4)}", "created_at": tx.now}


async def _place_in_approval(tx: Transaction, tenant: str, approval_id: str) -> Json:
    last = await tx.first(_LAST, {"of_tenant": tenant, "of_approval": approval_id})
    position = last["position"] + 1 if last else 1
    # A transaction that began earlier may get the lock later, and the trail is read in order of time.
    at = max(tx.now, last["created_at"]) if last else tx.now
    return {"id": f"{approval_id}.{position:04d}", "approval_id": approval_id, "position": position, "created_at": at}


async def page(
    reader: Reader,
    who: Principal,
    only: AuditFilter,
    limit: int = DEFAULT_LIMIT,
    cursor: str | None = None,
    order: Order = "newest",
) -> AuditPage:
    query = _matching(who, only)
    rows, next_cursor = await newest_first(reader, audit, query, limit, cursor, reverse=order == "oldest")
    counted = query.with_only_columns(audit.c.id).limit(MAX_TOTAL + 1).subquery()
    total = await reader.scalar(select(func.count()).select_from(counted)) if cursor or next_cursor else len(rows)
    data = await _worded(reader, who, rows)
    return AuditPage(data=data, next_cursor=next_cursor, total=min(total, MAX_TOTAL), total_is_exact=total <= MAX_TOTAL)


async def batches(
    reader: Reader, who: Principal, only: AuditFilter, order: Order = "oldest"
) -> AsyncIterator[list[AuditEntry]]:
    """Yield at least one batch. No connection is held between them."""
    query, cursor = _matching(who, only), None
    while True:
        rows, cursor = await newest_first(reader, audit, query, _BATCH, cursor, reverse=order == "oldest")
        yield await _worded(reader, who, rows)
        if not cursor:
            return


async def _worded(reader: Reader, who: Principal, rows: list[Json]) -> list[AuditEntry]:
    """Other voters' names are looked up and not stored in an entry, so that erasing a person reaches all of them."""
    entries = []
    for start in range(0, len(rows), _WORDED_AT_ONCE):
        some, votes = rows[start : start + _WORDED_AT_ONCE], defaultdict[str, list[Json]](list)
        if ids := {row["approval_id"] for row in some if row["type"] in (*trail.VOTES, *trail.ENDINGS)}:
            query = who.scope.select(audit).where(audit.c.approval_id.in_(ids), audit.c.decision.is_not(None))
            for vote in sorted(await reader.all(query), key=lambda vote: vote["position"]):
                votes[vote["approval_id"]].append(vote)
        for row in some:
            outcome, action = trail.words_for(row, votes[row["approval_id"]])
            entries.append(AuditEntry(**row, outcome=outcome, action=action))
    return entries


def _matching(who: Principal, only: AuditFilter) -> Select[Any]:
    who.require("read")
    return who.scope.select(audit).where(
        *(_condition(name, value) for name, value in vars(only).items() if _is_set(value))
    )


def _is_set(value: object) -> bool:
    return value is not None and value is not False


def _condition(name: str, value: Any) -> ColumnElement[bool]:
    match name:
        case "since":
            return audit.c.created_at >= _moment(name, value)
        case "until":
            return audit.c.created_at < _moment(name, value)
        case "settled":
            return audit.c.type.in_(trail.ENDINGS)
        case "contains":
            return has_parts(name, value, *audit.c["tool", "agent", "actor", "user_id", "content"])
        case "tool_contains":
            return has_parts(name, value, audit.c.tool)
        case "person":
            vote = audit.alias()
            same = vote.c.tenant == audit.c.tenant, vote.c.approval_id == audit.c.approval_id
            theirs = select(vote.c.id).where(*same, vote.c.decision.is_not(None), has_parts(name, value, vote.c.actor))
            has_voted = audit.c.type.in_(trail.ENDINGS) & theirs.correlate(audit).exists()
            return has_parts(name, value, audit.c.actor) | has_voted
    if not is_label(value):
        return false()
    matches: ColumnElement[bool] = audit.c[name] == value
    return matches | (audit.c.root_id == value) if name == "run_id" else matches


def _moment(name: str, value: datetime) -> datetime:
    if not 1900 < value.year < 9000:
        raise InvalidRequest(f"{name}: the year {value.year} is out of range")
    return value if value.tzinfo else value.replace(tzinfo=UTC)
