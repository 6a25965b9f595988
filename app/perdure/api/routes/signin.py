"""Signing a browser in and out."""

import math
from dataclasses import replace

from fastapi import Request, Response

from perdure.api import cookies
from perdure.api.dependencies import UNCACHED, Proof, Running
from perdure.api.routes.me import Me, described
from perdure.api.routing import api_router
from perdure.tenants import tokens

router = api_router("keys")


@router.post("/signin", dependencies=[UNCACHED])
async def sign_in(key: Proof, runtime: Running, request: Request, response: Response) -> Me:
    """Exchange a key for a cookie that stands for it. The answer is what `GET /v1/me` will say to that cookie."""
    database = runtime.database
    made = await database.transact(tokens.issue, "cookie", key, key.who, database.settings.signin_seconds)
    if replaced := cookies.sent_with(request.scope):
        await database.transact(tokens.sign_out, replaced)
    cookies.put(request, response, made.token, math.ceil((made.expires_at - database.now).total_seconds()))
    return described(replace(key, kind="cookie", expires_at=made.expires_at), made.token)


@router.delete("/signin", status_code=204)
async def sign_out(_: Proof, runtime: Running, request: Request, response: Response) -> None:
    """End the cookie that comes with the request, on every server."""
    if cookie := cookies.sent_with(request.scope):
        await runtime.database.transact(tokens.sign_out, cookie)
    cookies.put(request, response, "", 0)
