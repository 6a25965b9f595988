"""API keys. Only a key's hash is stored; being long and random, it needs no slow one."""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import bindparam, func, insert, select

from perdure.db.dialects import Upsert
from perdure.db.scope import Scope
from perdure.db.tables.tenants import keys, principals
from perdure.db.transaction import Reader, Transaction
from perdure.errors import InvalidRequest, NotFound, Unauthenticated
from perdure.ids import MAX_LABEL, checked_slug, is_label, is_slug, new_id
from perdure.records import Record
from perdure.tenants.principal import Principal
from perdure.tenants.store import DEFAULT_TENANT, ensure_tenant
from perdure.text import printable, well_formed

_ENSURE_PRINCIPAL = Upsert(principals, lambda insert: insert.on_conflict_do_nothing())
_BY_HASH = select(keys).where(keys.c.hash == bindparam("hash"))


class Key(Record):
    id: str
    tenant: str
    name: str
    hint: str
    """Its last characters."""
    roles: list[str]
    user_id: str | None
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


def _hash(secret: str) -> str:
    return hashlib.sha256(well_formed(secret).encode()).hexdigest()


async def create_key(
    tx: Transaction,
    tenant: str,
    name: str,
    roles: Iterable[str],
    user_id: str | None = None,
    expires_at: datetime | None = None,
) -> tuple[Key, str]:
    """Return the key's record and its secret, which can't be had again. Makes the tenant if it is new."""
    if not (role_names := sorted({checked_slug(role, "The role") for role in roles})):
        raise InvalidRequest("A key needs at least one role")
    if not is_label(name) or (user_id is not None and not is_label(user_id)):
        raise InvalidRequest(f"A key's name and user must be 1 to {MAX_LABEL} printable characters")
    secret = f"pdk_{secrets.token_hex(24)}"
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
    await tx.execute(insert(keys), {**key.model_dump(), "hash": _hash(secret)})
    return key, secret


async def create_first_key(tx: Transaction) -> str | None:
    """Make the default tenant's admin key, if no key was ever made. Of servers that start together, one gets it."""
    if await tx.first(select(keys.c.id).limit(1)):
        return None
    await ensure_tenant(tx, DEFAULT_TENANT)
    claim = Upsert(principals, lambda insert: insert.on_conflict_do_nothing().returning(principals.c.name))
    if not await tx.first(claim, {"tenant": DEFAULT_TENANT, "name": "admin", "created_at": tx.now}):
        return None
    return (await create_key(tx, DEFAULT_TENANT, "admin", ["admin"]))[1]


async def authenticate(reader: Reader, secret: str) -> Principal:
    row = await reader.first(_BY_HASH, {"hash": _hash(secret)})
    if row is None:
        raise Unauthenticated("The key is not known")
    if row["revoked_at"]:
        raise Unauthenticated("The key has been revoked")
    if row["expires_at"] and row["expires_at"] <= reader.now:
        raise Unauthenticated("The key has expired")
    return Principal(row["tenant"], row["name"], frozenset(row["roles"]), row["user_id"])


async def list_keys(reader: Reader, scope: Scope | None) -> list[Key]:
    """With no scope, every tenant's: for the operator."""
    query = scope.select(keys) if scope else select(keys)
    return [Key(**row) for row in await reader.all(query.order_by(keys.c.created_at, keys.c.id))]


async def revoke_key(tx: Transaction, scope: Scope, key_id: str) -> Key:
    revoked_at = func.coalesce(keys.c.revoked_at, bindparam("now", tx.now, keys.c.revoked_at.type))
    revoke = scope.update(keys).where(keys.c.id == key_id).values(revoked_at=revoked_at).returning(keys)
    if not is_slug(key_id) or not (row := await tx.first(revoke)):
        raise NotFound(f"There is no key '{printable(key_id[:60])}'")
    return Key(**row)
