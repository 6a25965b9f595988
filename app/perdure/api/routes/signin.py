"""Signing a browser in and out."""

import math
from dataclasses import replace
from datetime import datetime

from fastapi import Request, Response

from perdure.api import auth, cookies
from perdure.api.dependencies import ANY_COOKIE, UNCACHED, Proof, Running
from perdure.api.routes.me import Me, described
from perdure.api.routing import api_router
from perdure.records import Record
from perdure.tenants import tokens

router = api_router("keys")


class SignInLink(Record):
    code: str
    """Open Studio at `/#key=CODE`. It signs one browser in, once."""
    expires_at: datetime


@router.post("/signin", dependencies=[UNCACHED])
async def sign_in(key: Proof, runtime: Running, request: Request, response: Response) -> Me:
    """Exchange a key, or a link's code, for a cookie. The answer is what `GET /v1/me` will say to that cookie."""
    database, given = runtime.database, auth.presented(request.scope)
    link = given.secret if given.is_link else None
    made = await database.transact(tokens.sign_in, key, link, database.settings.signin_seconds)
    if replaced := cookies.sent_with(request.scope):
        await database.transact(tokens.sign_out, replaced)
    cookies.put(request, response, made.token, math.ceil((made.expires_at - database.now).total_seconds()))
    return described(replace(key, kind="cookie", expires_at=made.expires_at), made.token)


@router.post("/signin/links", status_code=201, dependencies=[UNCACHED])
async def create_signin_link(key: Proof, runtime: Running) -> SignInLink:
    """Make a code that signs a browser in as this key. It works once, so it is harmless in the browser's history."""
    made = await runtime.database.transact(tokens.issue, "link", key, key.who, tokens.LINK_SECONDS)
    return SignInLink(code=made.token, expires_at=made.expires_at)


@router.delete("/signin", status_code=204, dependencies=[ANY_COOKIE])
async def sign_out(runtime: Running, request: Request, response: Response) -> None:
    """End the cookie that comes with the request, on every server, even if its tenant is suspended."""
    if cookie := cookies.sent_with(request.scope):
        await runtime.database.transact(tokens.sign_out, cookie)
    cookies.put(request, response, "", 0)
