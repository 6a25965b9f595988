"""A tenant's keys."""

from datetime import timedelta

from perdure.api.dependencies import UNCACHED, Caller, Contains, Cursor, Limit, Proof, Running
from perdure.api.errors import documented
from perdure.api.routing import api_router
from perdure.db.paging import DEFAULT_LIMIT
from perdure.records import Page
from perdure.requests import Request
from perdure.spec.base import Duration
from perdure.tenants import granting, keys
from perdure.tenants.granting import KeyRequest, NewKey
from perdure.tenants.keys import Key

router = api_router("keys")


class Expiry(Request):
    expires_in: Duration
    """Seconds, or like `1h`."""


@router.post("/keys", status_code=201, responses=documented(413), dependencies=[UNCACHED])
async def create_key(body: KeyRequest, maker: Proof, runtime: Running) -> NewKey:
    """Make a key. It can't see more users than the caller does, or last longer."""
    return await runtime.database.transact(granting.grant_key, maker, body)


@router.get("/keys")
async def list_keys(
    who: Caller,
    runtime: Running,
    contains: Contains = None,
    works: bool | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[Key]:
    """Newest first, without their secrets. Expired and revoked ones are among them, unless `works` is true."""
    who.require("manage")
    return await keys.page(runtime.database, who.scope, limit, cursor, contains, works)


@router.get("/keys/{key_id}", responses=documented(404))
async def get_key(key_id: str, who: Caller, runtime: Running) -> Key:
    """One key, without its secret."""
    who.require("manage")
    return await keys.get_key(runtime.database, who.scope, key_id)


@router.post("/keys/{key_id}/expire", responses=documented(404, 409, 413))
async def expire_key(key_id: str, body: Expiry, who: Caller, runtime: Running) -> Key:
    """End a key after a while, as when another replaces it. One that would end sooner still does."""
    who.require("manage")
    at = runtime.database.now + timedelta(seconds=body.expires_in)
    return await runtime.database.transact(keys.expire_key, who.scope, key_id, at)


@router.delete("/keys/{key_id}", responses=documented(404, 409))
async def revoke_key(key_id: str, who: Caller, runtime: Running) -> Key:
    """Revoke a key for good, with its tokens and sign-ins. The tenant's last admin key can't be revoked."""
    who.require("manage")
    return await runtime.database.transact(keys.revoke_key, who.scope, key_id)
