"""What routes ask for by annotation, as in `async def get_run(run_id: str, who: Caller, runtime: Running)`."""

from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase

from perdure.api import auth
from perdure.api.followers import Followers
from perdure.db.paging import MAX_LIMIT
from perdure.runtime import Runtime
from perdure.tenants.principal import Principal


class _Key(SecurityBase):
    scheme_name = "key"
    model = HTTPBearer(description="A key from `perdure keys create`. It decides the tenant, the roles and the user.")

    async def __call__(self, request: Request) -> Principal:
        return await auth.caller(request.app.runtime.database, request.scope)


# These are async only because FastAPI would give a plain function a thread.
async def _runtime(request: Request) -> Runtime:
    runtime: Runtime = request.app.runtime
    return runtime


async def _followers(request: Request) -> Followers:
    followers: Followers = request.app.followers
    return followers


Caller = Annotated[Principal, Depends(_Key())]
Running = Annotated[Runtime, Depends(_runtime)]
Following = Annotated[Followers, Depends(_followers)]
Limit = Annotated[int, Query(ge=1, le=MAX_LIMIT, description="The most items on a page.")]
Cursor = Annotated[str | None, Query(description="The `next_cursor` of the page before.")]
