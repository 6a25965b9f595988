"""Reads and changes a tenant's directory. Each change is in the audit trail."""

from datetime import timedelta

from sqlalchemy import func, select

from perdure.approvers import store
from perdure.approvers.records import Absence, Approver, ApproverChange, ApproverPage
from perdure.db.paging import DEFAULT_LIMIT, newest_first
from perdure.db.tables.approvers import approvers
from perdure.db.transaction import Reader, Transaction
from perdure.errors import Conflict, Forbidden, InvalidRequest, NotFound
from perdure.ids import MAX_LABEL, is_label
from perdure.policy import directory
from perdure.runs import audit, notifying
from perdure.spec.base import MAX_SECONDS
from perdure.tenants.principal import Principal
from perdure.tenants.store import ensure_tenant
from perdure.text import Json, printable

MAX_APPROVERS = 5000


async def put(tx: Transaction, who: Principal, name: str, change: ApproverChange) -> Approver:
    """An admin may change anything. An approver may say that they are away, or back."""
    given = change.model_fields_set
    if not (_is_self(who, name) and who.may("decide") and given <= {"away"}):
        if _is_self(who, name) and not who.may("manage"):
            raise Forbidden(f"'{who.name}' may set only their own `away`, and needs the role approver for that")
        who.whole_tenant()
    if not is_label(name):
        raise InvalidRequest(f"An approver's name must be 1 to {MAX_LABEL} characters, with no control characters")
    columns: Json = {"updated_at": tx.now, "updated_by": who.name}
    if "email" in given:
        columns["email"] = change.email
    if "away" in given:
        columns |= await _absence(tx, who, name, change.away)
    if "roles" in given:
        columns |= {"roles": sorted(set(change.roles or ())), "vouched": []}
    await ensure_tenant(tx, who.tenant)
    if await store.add_if_missing(tx, who.tenant, name, who.name) and await store.count(tx, who.tenant) > MAX_APPROVERS:
        raise Conflict(f"A tenant can have at most {MAX_APPROVERS:,} approvers")
    before = await directory.read(tx, who.tenant) if "away" in given else None
    approver = await store.update(tx, who.tenant, name, columns)
    if before:
        await notifying.catch_up(tx, who.tenant, name, before)
    content = {"name": name, **approver.model_dump(mode="json", include=given)}
    await audit.record_change(tx, who, "approver.changed", content, user_id=name)
    return approver


async def get(reader: Reader, who: Principal, name: str) -> Approver:
    who.require("read")
    found = await store.find(reader, who.tenant, name) if who.user_id in (None, name) else None
    if found is None:
        raise _no_such(name)
    return found


async def list_approvers(
    reader: Reader,
    who: Principal,
    limit: int = DEFAULT_LIMIT,
    cursor: str | None = None,
    *,
    q: str | None = None,
    away: bool | None = None,
) -> ApproverPage:
    """Newest first. A caller who is limited to one user gets only that user."""
    who.require("read")
    query = who.scope.select(approvers, *approvers.c, approvers.c.user_id.label("id"))
    if words := (q or "").casefold().split():
        query = query.where(approvers.c.user_id.in_(await store.names_matching(reader, who.scope, words)))
    if away is not None:
        is_away = approvers.c.away_until.is_not(None) & (approvers.c.away_until > reader.now)
        query = query.where(is_away if away else ~is_away)
    listed = query.subquery()
    total = await reader.scalar(select(func.count()).select_from(listed))
    rows, next_cursor = await newest_first(reader, listed, listed.select(), limit, cursor)
    return ApproverPage(data=[store.from_row(row, reader.now) for row in rows], next_cursor=next_cursor, total=total)


async def delete(tx: Transaction, who: Principal, name: str) -> None:
    """Their absence ends, and the links that were sent to their address stop working."""
    if not await store.delete(tx, who.whole_tenant(), name):
        raise _no_such(name)
    await audit.record_change(tx, who, "approver.removed", {"name": name}, user_id=name)


def _is_self(who: Principal, name: str) -> bool:
    """A credential that is limited to one user speaks for a person only if it is that user's own token or JWT."""
    return who.name == name and (who.user_id is None or (who.is_signed_in_user and who.user_id == name))


async def _absence(tx: Transaction, who: Principal, name: str, away: Absence | None) -> Json:
    if away is None:
        return {"away_until": None, "substitute": None, "vouched": []}
    if away.substitute == name:
        raise InvalidRequest("away.substitute: must be someone else")
    if not tx.now < away.until <= tx.now + timedelta(seconds=MAX_SECONDS):
        raise InvalidRequest("away.until: must be in the next ten years; to end an absence, set `away` to null")
    # Nothing stores the roles of someone who only has a token, so those that it shows are kept for the substitute.
    vouched = (
        who.roles - (await directory.known_roles(tx, who.tenant, [name]))[name] if who.name == name else frozenset()
    )
    return {"away_until": away.until, "substitute": away.substitute, "vouched": sorted(vouched)}


def _no_such(name: str) -> NotFound:
    return NotFound(f"There is no approver '{printable(name[:60])}'")
