"""Whom a credential stands for."""

from datetime import datetime
from typing import get_args

from fastapi import Request

from perdure.api import auth, cookies
from perdure.api.dependencies import UNCACHED, Proof
from perdure.api.routing import api_router
from perdure.records import Record
from perdure.tenants.credentials import Credential, CredentialKind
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
    """If set, the caller sees only this user's data."""
    credential: CredentialKind
    key_id: str | None
    """The key that the credential is, or was made from."""
    expires_at: datetime | None
    csrf: str | None
    """For a cookie: what to send as `X-CSRF-Token` with any method but GET and HEAD."""


def described(credential: Credential, cookie: str | None) -> Me:
    who = credential.who
    return Me(
        tenant=who.tenant,
        name=who.name,
        roles=sorted(who.roles),
        rights=[right for right in get_args(Right) if who.may(right)],
        user_id=who.user_id,
        credential=credential.kind,
        key_id=credential.key_id,
        expires_at=credential.expires_at,
        csrf=cookie and cookies.csrf_of(cookie),
    )


@router.get("/me", dependencies=[UNCACHED])
async def get_me(credential: Proof, request: Request) -> Me:
    """Any valid credential may ask."""
    given = auth.presented(request.scope)
    return described(credential, given.secret if given.as_cookie else None)
