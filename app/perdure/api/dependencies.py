"""What routes ask for by annotation, as in `async def get_run(run_id: str, who: Caller, runtime: Running)`."""

from typing import Annotated

from fastapi import Depends, Query, Request, Response
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase

from perdure.api import cookies
from perdure.api.auth import Authenticator, presented
from perdure.api.followers import Followers
from perdure.db.paging import MAX_LIMIT
from perdure.runtime import Runtime
from perdure.tenants.credentials import Credential
from perdure.tenants.principal import Principal


class _Key(SecurityBase):
    scheme_name = "key"
    model = HTTPBearer(description="A key, a token or a JWT. It decides the tenant, the roles and the user.")

    async def __call__(self, request: Request) -> Principal:
        return (await _authenticator(request).caller(request.scope)).who


class _Proof(SecurityBase):
    scheme_name, model = _Key.scheme_name, _Key.model

    async def __call__(self, request: Request) -> Credential:
        return await _authenticator(request).caller(request.scope)


class _AnyCookie(SecurityBase):
    scheme_name, model = _Key.scheme_name, _Key.model

    async def __call__(self, request: Request) -> None:
        if (given := presented(request.scope)).as_cookie:
            cookies.require_csrf(request.scope, given.secret)
        else:
            await _authenticator(request).caller(request.scope)


class _OperatorKey(SecurityBase):
    scheme_name = "operator"
    model = HTTPBearer(description="The value of PERDURE_OPERATOR_KEY.")

    async def __call__(self, request: Request) -> None:
        _authenticator(request).require_operator(request.scope)


def _authenticator(request: Request) -> Authenticator:
    authenticator: Authenticator = request.app.authenticator
    return authenticator


# These are async only because FastAPI would give a plain function a thread.
async def _runtime(request: Request) -> Runtime:
    runtime: Runtime = request.app.runtime
    return runtime


async def _followers(request: Request) -> Followers:
    followers: Followers = request.app.followers
    return followers


async def _uncached(response: Response) -> None:
    response.headers["Cache-Control"] = "no-store"


UNCACHED = Depends(_uncached)
"""For `dependencies=` of a route whose answer holds a secret."""
OPERATOR_ONLY = Depends(_OperatorKey())
ANY_COOKIE = Depends(_AnyCookie())
"""It lets in a cookie even if that has ended, or its tenant is suspended."""
Caller = Annotated[Principal, Depends(_Key())]
Proof = Annotated[Credential, Depends(_Proof())]
"""The caller, with how it proved who it is."""
Running = Annotated[Runtime, Depends(_runtime)]
Following = Annotated[Followers, Depends(_followers)]
Limit = Annotated[int, Query(ge=1, le=MAX_LIMIT, description="The most items on a page.")]
Contains = Annotated[str | None, Query(description="Only those that contain each of these words, in any letter case.")]
Cursor = Annotated[str | None, Query(description="The `next_cursor` of the page before.")]
