"""Whom a key stands for."""

from typing import get_args

from perdure.api.dependencies import Caller
from perdure.api.routing import api_router
from perdure.records import Record
from perdure.tenants.principal import Right

router = api_router("keys")


class Me(Record):
    tenant: str
    name: str
    """The principal, by which votes are counted."""
    roles: list[str]
    rights: list[Right]
    """What those roles allow."""
    user_id: str | None
    """If set, the key sees only this user's data."""


@router.get("/me")
async def get_me(who: Caller) -> Me:
    """Any valid key may ask."""
    rights = [right for right in get_args(Right) if who.may(right)]
    return Me(tenant=who.tenant, name=who.name, roles=sorted(who.roles), rights=rights, user_id=who.user_id)
