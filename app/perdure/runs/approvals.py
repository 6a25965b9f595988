"""Approvals in the database. Whoever changes one holds its run's lock."""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, func, insert, select

from perdure.db.scope import BOUND, Scope
from perdure.db.tables.runs import approvals
from perdure.db.transaction import Reader, Transaction
from perdure.db.words import terms_for
from perdure.errors import NotFound
from perdure.ids import is_slug
from perdure.policy import directory, stages, voters
from perdure.policy.voters import Directory
from perdure.policy.votes import allowed_decisions
from perdure.records import Approval, ApprovalStatus
from perdure.runs import approval_index
from perdure.runs.wording.decisions import outcome_of, story_of
from perdure.runs.wording.questions import prompt_of
from perdure.spec.gate import Gate
from perdure.text import Json, printable

COLUMNS = [column for column in approvals.c if column.name not in ("tenant", "terms", "indexed_as")]
"""Those that the record has."""
_LISTS = ("votes", "reassignments", "comments")
_LARGE = ("arguments", "proposed_arguments", "parameters", "comments")
# Spelt so that it fits no index: with few statistics, Postgres would walk all of the tenant's open approvals.
_OPEN = func.coalesce(approvals.c.settled_at, approvals.c.settled_at).is_(None)
_THIS = approvals.c.id == bindparam("of_approval")
_INSERT = insert(approvals)
_SAVE = BOUND.update(approvals).where(_THIS, _OPEN)
_UPDATE = BOUND.update(approvals).where(_THIS)
_GET = BOUND.select(approvals, *COLUMNS).where(_THIS)
_OPEN_IN_ONE = BOUND.select(approvals, *COLUMNS).where(approvals.c.root_id == bindparam("of_root"), _OPEN)


def from_row(row: Json, now: datetime | None) -> Approval:
    """Given `now`, one whose deadline has passed is expired, whether or not a sweep has recorded that yet."""
    if now and row["status"] == "pending" and row["expires_at"] and row["expires_at"] <= now:
        row |= {"status": "expired", "settled_at": row["expires_at"]}
    gates = [Gate.model_validate(gate) for gate in row.pop("gates")]
    return Approval(**row, gates=tuple(gates), decisions=allowed_decisions(row["kind"], gates))


def _to_row(approval: Approval) -> Json:
    return {
        **{column.name: getattr(approval, column.name) for column in COLUMNS},
        **approval.model_dump(mode="json", include=set(_LISTS)),
        "gates": [gate.model_dump(mode="json", exclude_defaults=True) for gate in approval.gates],
        "indexed_as": approval.status,
    }


def _terms(tenant: str, approval: Approval) -> Json:
    return {"terms": terms_for(tenant, approval.summary, approval.arguments)}


async def add(tx: Transaction, tenant: str, approval: Approval) -> None:
    await tx.execute(_INSERT, {"tenant": tenant, **_to_row(approval), **_terms(tenant, approval)})
    await approval_index.add(tx, tenant, approval)


async def save(tx: Transaction, tenant: str, approval: Approval) -> None:
    row = _to_row(approval) | _terms(tenant, approval)
    if await tx.execute(_SAVE, {"of_tenant": tenant, "of_approval": approval.id, **row}) != 1:
        raise AssertionError(f"approval {approval.id} was settled without its run's lock")
    await approval_index.replace(tx, tenant, approval)


async def save_comments(tx: Transaction, tenant: str, approval: Approval) -> None:
    """They are all that can change once it is settled. The approval is as it is recorded."""
    comments = approval.model_dump(mode="json", include={"comments"})
    await tx.execute(_UPDATE, {"of_tenant": tenant, "of_approval": approval.id, **comments})
    await approval_index.replace(tx, tenant, approval)


async def unindexed(reader: Reader, limit: int) -> list[Json]:
    """Those that a process of an older release has made or settled, as happens during a rolling deploy."""
    keys = approvals.c["tenant", "id", "root_id", "run_id"]
    return await reader.all(select(*keys).where(approvals.c.indexed_as != approvals.c.status).limit(limit))


async def reindex(tx: Transaction, tenant: str, approval_id: str) -> None:
    approval = await get(tx, Scope(tenant), approval_id, as_recorded=True)
    row = {"indexed_as": approval.status, **_terms(tenant, approval)}
    await tx.execute(_UPDATE, {"of_tenant": tenant, "of_approval": approval_id, **row})
    await approval_index.replace(tx, tenant, approval)


async def get(
    reader: Reader,
    scope: Scope,
    approval_id: str,
    *,
    as_recorded: bool = False,
    only_if: ColumnElement[bool] | None = None,
) -> Approval:
    """It has no `progress` or `can_vote` until it has been through `shown`."""
    query = _GET if only_if is None else _GET.where(only_if)
    key = {"of_tenant": scope.tenant, "of_approval": approval_id}
    row = await reader.first(query, key) if is_slug(approval_id) else None
    if row is None or scope.user_id not in (None, row["user_id"]):
        raise NotFound(f"There is no approval '{printable(approval_id[:60])}'")
    return from_row(row, None if as_recorded else reader.now)


async def outlines(reader: Reader, tenant: str, ids: Select[Any]) -> list[Approval]:
    """These approvals without their arguments, which is enough to say who can vote."""
    query = Scope(tenant).select(approvals, *(column for column in COLUMNS if column.name not in _LARGE))
    return [
        from_row(row | {"arguments": {}}, reader.now) for row in await reader.all(query.where(approvals.c.id.in_(ids)))
    ]


async def shown(reader: Reader, tenant: str, found: list[Approval]) -> list[Approval]:
    """With how far their gates have come, who can vote now, and the words for people."""
    now, people = reader.now, await directory_for(reader, tenant, found)
    return [_shown(each, now, people) for each in found]


async def directory_for(reader: Reader, tenant: str, found: list[Approval]) -> Directory:
    """It is read once for all of these, and not at all if none of them names a person or a role."""
    pending = [approval for approval in found if approval.status == "pending"]
    names_people = any(a.reassignments or any(gate.names_voters for gate in a.gates) for a in pending)
    return await directory.read(reader, tenant, pending) if names_people else Directory()


def _shown(approval: Approval, now: datetime, people: Directory) -> Approval:
    standing = {"progress": stages.progress(approval, now), "can_vote": voters.voters_now(approval, now, people)}
    approval = approval.model_copy(update=standing)
    words = {"prompt": prompt_of(approval), "outcome": outcome_of(approval), "story": story_of(approval)}
    return approval.model_copy(update=words)


async def by_id(reader: Reader, tenant: str, ids: list[str]) -> dict[str, Approval]:
    """Those of these approvals that still exist, as they are shown."""
    rows = await reader.all(Scope(tenant).select(approvals, *COLUMNS).where(approvals.c.id.in_(ids))) if ids else []
    return {each.id: each for each in await shown(reader, tenant, [from_row(row, reader.now) for row in rows])}


async def open_in(reader: Reader, tenant: str, root_ids: list[str], *, as_recorded: bool = False) -> list[Approval]:
    """The pending approvals of these trees of runs, in the order of asking."""
    if len(root_ids) == 1:
        rows = await reader.all(_OPEN_IN_ONE, {"of_tenant": tenant, "of_root": root_ids[0]})
    else:
        rows = await reader.all(
            Scope(tenant).select(approvals, *COLUMNS).where(approvals.c.root_id.in_(root_ids), _OPEN)
        )
    # Sorted here: with ORDER BY, SQLite would walk all of the tenant's approvals by date.
    rows.sort(key=lambda row: (row["created_at"], row["run_id"], row["step"]))
    found = (from_row(row, None if as_recorded else reader.now) for row in rows)
    pending = [approval for approval in found if approval.status == "pending"]
    return pending if as_recorded else await shown(reader, tenant, pending)


def has_status(status: ApprovalStatus, now: datetime) -> ColumnElement[bool]:
    recorded = approvals.c.status == status
    if status == "pending":
        return recorded & (approvals.c.expires_at.is_(None) | (approvals.c.expires_at > now))
    if status == "expired":
        return recorded | ((approvals.c.status == "pending") & (approvals.c.expires_at <= now))
    return recorded
