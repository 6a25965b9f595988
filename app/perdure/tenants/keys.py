"""Makes, checks and revokes API keys. Only a key's hash is stored."""

from collections.abc import Collection, Iterable
from datetime import datetime

from sqlalchemy import bindparam, func, insert, select

from perdure.db.dialects import Upsert
from perdure.db.paging import newest_first
from perdure.db.scope import Scope
from perdure.db.substrings import has_parts
from perdure.db.tables.tenants import keys, principals, tenants
from perdure.db.transaction import Reader, Row, Transaction
from perdure.errors import Conflict, InvalidRequest, NotFound, Unauthenticated
from perdure.ids import MAX_LABEL, checked_slug, is_label, is_slug, new_id
from perdure.records import Page, Record
from perdure.tenants.credentials import Credential, hash_of, new_secret
from perdure.tenants.principal import Principal
from perdure.tenants.store import DEFAULT_TENANT, ensure_tenant, refuse_if_suspended
from perdure.text import printable

_ENSURE_PRINCIPAL = Upsert(principals, lambda insert: insert.on_conflict_do_nothing())
_BY_HASH = (
    select(keys, tenants.c.suspended_at)
    .join_from(keys, tenants, tenants.c.tenant == keys.c.tenant)
    .where(keys.c.hash == bindparam("hash"))
)


class Key(Record):
    id: str
    tenant: str
    name: str
    hint: str
    """This is the last few characters of the key."""
    roles: list[str]
    user_id: str | None
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None

    def works_at(self, time: datetime) -> bool:
        return self.revoked_at is None and (self.expires_at is None or self.expires_at > time)

    @property
    def holder(self) -> Principal:
        return Principal(self.tenant, self.name, frozenset(self.roles), self.user_id, key_id=self.id)


async def create_key(
    tx: Transaction,
    tenant: str,
    name: str,
    roles: Iterable[str],
    user_id: str | None = None,
    expires_at: datetime | None = None,
) -> tuple[Key, str]:
    """Return the key's record and its secret, which can't be read again. This makes the tenant if it is new."""
    if not (role_names := sorted({checked_slug(role, "The role") for role in roles})):
        raise InvalidRequest("A key needs at least one role")
    if not is_label(name) or (user_id is not None and not is_label(user_id)):
        raise InvalidRequest(f"A key's name and user must be 1 to {MAX_LABEL} printable characters")
    secret = new_secret("pdk_")
    key = Key(
        id=new_id("key"),
        tenant=tenant,
        name=name,
        hint=secret[-4:],
        roles=role_names,
        user_id=user_id,
        created_at=tx.now,
        expires_at=expires_at,
        revoked_at=None,
    )
    await ensure_tenant(tx, tenant)
    await tx.execute(_ENSURE_PRINCIPAL, {"tenant": tenant, "name": name, "created_at": tx.now})
    await tx.execute(insert(keys), {**key.model_dump(), "hash": hash_of(secret)})
    return key, secret


async def create_first_key(tx: Transaction) -> str | None:
    """Make the default tenant's admin key, if no key was ever made. If servers start together, only one gets it."""
    if await tx.first(select(keys.c.id).limit(1)):
        return None
    await ensure_tenant(tx, DEFAULT_TENANT)
    claim = Upsert(principals, lambda insert: insert.on_conflict_do_nothing().returning(principals.c.name))
    if not await tx.first(claim, {"tenant": DEFAULT_TENANT, "name": "admin", "created_at": tx.now}):
        return None
    return (await create_key(tx, DEFAULT_TENANT, "admin", ["admin"]))[1]


async def verify(reader: Reader, secret: str) -> Credential:
    row = await reader.first(_BY_HASH, {"hash": hash_of(secret)})
    if row is None:
        raise Unauthenticated("The key is not known")
    require_usable(row, reader.now)
    who = Principal(row["tenant"], row["name"], frozenset(row["roles"]), row["user_id"], key_id=row["id"])
    return Credential("key", who, row["expires_at"], row["id"], row["expires_at"])


async def authenticate(reader: Reader, secret: str) -> Principal:
    return (await verify(reader, secret)).who


def require_usable(key: Row, now: datetime, called: str = "The key") -> None:
    """`key` also has its tenant's `suspended_at`."""
    if key["revoked_at"]:
        raise Unauthenticated(f"{called} has been revoked")
    if key["expires_at"] and key["expires_at"] <= now:
        raise Unauthenticated(f"{called} has expired")
    refuse_if_suspended(key["tenant"], key["suspended_at"])


async def list_keys(reader: Reader, scope: Scope | None) -> list[Key]:
    """With no scope, this lists every tenant's keys, for the operator."""
    query = scope.select(keys) if scope else select(keys)
    return [Key(**row) for row in await reader.all(query.order_by(keys.c.created_at, keys.c.id))]


async def successors(reader: Reader, tenant: str, key_ids: Collection[str]) -> dict[str, list[Key]]:
    """Return, for each of these keys, the working keys that have its name. That includes the key itself if it works."""
    if not key_ids:
        return {}
    named = await reader.all(Scope(tenant).select(keys, keys.c.id, keys.c.name).where(keys.c.id.in_(key_ids)))
    same_name = keys.c.name.in_({row["name"] for row in named}), keys.c.revoked_at.is_(None)
    found = [Key(**row) for row in await reader.all(Scope(tenant).select(keys).where(*same_name))]
    return {row["id"]: [key for key in found if key.name == row["name"] and key.works_at(reader.now)] for row in named}


async def revoke_key(tx: Transaction, scope: Scope, key_id: str) -> Key:
    await _require_another_admin(tx, await get_key(tx, scope, key_id), tx.now)
    revoked_at = func.coalesce(keys.c.revoked_at, bindparam("now", tx.now, keys.c.revoked_at.type))
    revoke = scope.update(keys).where(keys.c.id == key_id).values(revoked_at=revoked_at).returning(keys)
    if not (row := await tx.first(revoke)):
        raise _no_key(key_id)
    return Key(**row)


async def expire_key(tx: Transaction, scope: Scope, key_id: str, at: datetime) -> Key:
    """Bring a key's end forward. It is never put off, or an expired key could come back."""
    ends_later = keys.c.expires_at.is_(None) | (keys.c.expires_at > at)
    key = await get_key(tx, scope, key_id)
    await _require_another_admin(tx, key, at)
    await tx.execute(scope.update(keys).where(keys.c.id == key.id, ends_later).values(expires_at=at))
    return await get_key(tx, scope, key.id)


async def get_key(reader: Reader, scope: Scope, key_id: str) -> Key:
    if not is_slug(key_id) or not (row := await reader.first(scope.select(keys).where(keys.c.id == key_id))):
        raise _no_key(key_id)
    return Key(**row)


async def page(
    reader: Reader, scope: Scope, limit: int, cursor: str | None, contains: str | None = None, works: bool | None = None
) -> Page[Key]:
    query = scope.select(keys).where(has_parts("contains", contains, *keys.c["name", "user_id", "roles", "hint"]))
    if works is not None:
        is_working = keys.c.revoked_at.is_(None) & (keys.c.expires_at.is_(None) | (keys.c.expires_at > reader.now))
        query = query.where(is_working if works else ~is_working)
    rows, next_cursor = await newest_first(reader, keys, query, limit, cursor)
    return Page(data=[Key(**row) for row in rows], next_cursor=next_cursor)


async def _require_another_admin(tx: Transaction, ending: Key, at: datetime) -> None:
    """Without an admin's key, a tenant could make no more keys. A suspended tenant is in the operator's hands."""
    if not _manages_tenant(ending, at):
        return
    scope = Scope(ending.tenant)
    # The lock stops two admins from revoking each other at once.
    if await tx.scalar(scope.select(tenants, tenants.c.suspended_at).with_for_update(key_share=True)):
        return
    others = scope.select(keys).where(keys.c.id != ending.id, keys.c.revoked_at.is_(None), keys.c.user_id.is_(None))
    if not any(_manages_tenant(Key(**row), at) for row in await tx.all(others)):
        message = f"That would leave the tenant '{ending.tenant}' with no admin key. Make another one first"
        raise Conflict(message, code="last_admin_key")


def _manages_tenant(key: Key, at: datetime) -> bool:
    return key.works_at(at) and key.user_id is None and key.holder.may("manage")


def _no_key(key_id: str) -> NotFound:
    if key_id.startswith("pdk_"):
        return NotFound("That is a key itself. Give its id, which starts with key_")
    return NotFound(f"There is no key '{printable(key_id[:60])}'")
