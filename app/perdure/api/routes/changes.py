"""One stream that tells a page which of its lists to read again."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Any

from fastapi import Query, Request, Response

from perdure.api.changes import Marks
from perdure.api.dependencies import Caller, Following, Running
from perdure.api.errors import refuse_if_stopping
from perdure.api.routing import api_router
from perdure.api.streams import EVENT_SCHEMA, EventStream, data_frame

router = api_router("runs")

_EXAMPLE = 'data: {"approvals":"5d41402abc4b2a76","runs":"7d793037a0760186"}\n\n'
_STREAM: dict[str, Any] = {
    "description": "Server-sent events. Each `data` is a JSON object, with a mark for each kind of thing.",
    "content": {"text/event-stream": {"schema": EVENT_SCHEMA, "example": _EXAMPLE}},
}


@router.get("/changes", response_class=Response, responses={200: _STREAM})
async def stream_changes(
    who: Caller,
    runtime: Running,
    followers: Following,
    request: Request,
    follow: Annotated[bool, Query(description="If false, the stream closes after its first event.")] = True,
) -> Response:
    """A mark for each kind of thing that the caller may list, at once and whenever one differs.

    When a kind's mark differs from the last that you saw, on any connection, read its list again.
    """
    who.require("read")
    refuse_if_stopping(runtime, "reconnect to another")
    return EventStream(followers, who, _frames(request.app.changes.follow(who), follow))


async def _frames(changes: AsyncGenerator[Marks], follow: bool) -> AsyncGenerator[bytes]:
    async with contextlib.aclosing(changes):
        async for marks in changes:
            yield data_frame(dict(marks))
            if not follow:
                return
