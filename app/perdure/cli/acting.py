"""Who a command acts as, and in which tenant."""

import contextlib
import getpass
import os
from collections.abc import AsyncIterator

from sqlalchemy import select

from perdure.db.database import Database
from perdure.db.schema import open_database
from perdure.db.tables.runs import approvals, runs
from perdure.db.tables.tenants import keys, tenants
from perdure.errors import Forbidden, InvalidRequest, NotFound, Unauthenticated
from perdure.ids import checked_slug, is_slug
from perdure.settings import load_settings
from perdure.spec.problems import suggestion
from perdure.tenants.keys import authenticate
from perdure.tenants.principal import Principal
from perdure.tenants.store import DEFAULT_TENANT

_TABLES = {"run": runs, "approval": approvals, "key": keys}
Subject = tuple[str, str]
"""A kind of thing (`run`, `approval` or `key`), and its id."""


def as_operator() -> contextlib.AbstractAsyncContextManager[Database]:
    """For what concerns no one tenant."""
    return open_database(load_settings())


@contextlib.asynccontextmanager
async def connected(
    tenant: str | None, key: str | None, about: Subject | None = None
) -> AsyncIterator[tuple[Database, Principal]]:
    async with as_operator() as database:
        who = await principal(database, tenant, key, about)
        await require_tenant(database, who.tenant)
        yield database, who


async def principal(database: Database, tenant: str | None, key: str | None, about: Subject | None = None) -> Principal:
    """The key's, or else the operator as an admin: whoever can open the database could do anything to it."""
    if key is not None:
        try:
            who = await authenticate(database, key.strip())
        except Unauthenticated as error:
            raise Unauthenticated(f"{error.message} (from --key or PERDURE_API_KEY)") from None
        if tenant not in (None, who.tenant):
            raise Forbidden(f"The key belongs to the tenant '{who.tenant}', not to the one that --tenant names")
        return who
    if tenant is None:
        tenant = await _owner(database, *about) if about else DEFAULT_TENANT
    return Principal(checked_slug(tenant, "The tenant"), f"cli:{_os_user()}", frozenset({"admin"}))


async def tenant_names(database: Database) -> list[str]:
    return list(await database.scalars(select(tenants.c.tenant).order_by(tenants.c.tenant).limit(1000)))


async def require_tenant(database: Database, tenant: str) -> None:
    """So that a misspelt tenant is not taken for an empty one."""
    exists = select(tenants.c.tenant).where(tenants.c.tenant == checked_slug(tenant, "The tenant"))
    if tenant != DEFAULT_TENANT and not await database.first(exists):
        raise NotFound(f"There is no tenant '{tenant}'{suggestion(tenant, await tenant_names(database))}")


async def _owner(database: Database, kind: str, thing_id: str) -> str:
    table = _TABLES[kind]
    # Tenant by tenant, because the primary key starts with the tenant.
    has_it = select(table.c.id).where(table.c.tenant == tenants.c.tenant, table.c.id == thing_id).exists()
    query = select(tenants.c.tenant).where(has_it).order_by(tenants.c.tenant).limit(10)
    owners: list[str] = list(await database.scalars(query)) if is_slug(thing_id) else []
    if not owners:
        raise NotFound(f"There is no {kind} '{thing_id[:60]}' in the database at {database.location}")
    if len(owners) > 1:
        raise InvalidRequest(f"Several tenants have the {kind} '{thing_id}': {', '.join(owners)}. Choose with --tenant")
    return owners[0]


def _os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())
