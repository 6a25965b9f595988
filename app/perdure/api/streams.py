"""Server-sent events."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.types import Receive, Scope, Send

from perdure.api.followers import Followers, Refusal
from perdure.errors import NotFound
from perdure.records import Event
from perdure.tenants.principal import Principal
from perdure.text import dumps

KEEP_ALIVE_SECONDS: float = 10
_STALLED_READER_SECONDS = 60
_OPENING = b"retry: 1000\n\n"
"""Some proxies hold the headers back until the body begins."""
# JSON allows these raw, but many clients split lines at them.
_LINE_BREAKS = {0x85: "\\u0085", 0x2028: "\\u2028", 0x2029: "\\u2029"}


def frame(event: Event) -> bytes:
    """`data` is one flat object. Where a name clashes, the event's own field wins."""
    own = event.model_dump(mode="json", exclude={"data"})
    data = dumps(own | event.data | own)
    data = data if data.isascii() else data.translate(_LINE_BREAKS)
    return f"id: {event.id}\nevent: {event.type}\ndata: {data}\n\n".encode()


class EventStream(EventSourceResponse):
    """Sends frames until they run out, the client leaves or its key is revoked. It counts as an open stream."""

    def __init__(self, followers: Followers, who: Principal, frames: AsyncGenerator[bytes]) -> None:
        super().__init__(
            frames,
            ping=KEEP_ALIVE_SECONDS,
            ping_message_factory=lambda: ServerSentEvent(comment="keep-alive", sep="\n"),
            send_timeout=_STALLED_READER_SECONDS,
        )
        del self.headers["connection"]
        self._followers, self._who, self._frames = followers, who, frames

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._followers.admit(self._who, scope) as refusal, contextlib.suppress(SendTimeoutError):
            async with contextlib.aclosing(_until_refused(self._frames, refusal)) as self.body_iterator:
                await super().__call__(scope, receive, send)


async def _until_refused(frames: AsyncGenerator[bytes], refusal: Refusal) -> AsyncGenerator[bytes]:
    # The frames are read in a task of their own, so that a wait for the next one can be given up.
    queue: asyncio.Queue[bytes] = asyncio.Queue(1)

    async def read() -> None:
        with contextlib.suppress(NotFound):  # the run was erased
            async with contextlib.aclosing(frames):
                async for each in frames:
                    await queue.put(each)

    def wake(_: object) -> None:
        if queue.empty():
            queue.put_nowait(b"")

    reading = asyncio.create_task(read())
    reading.add_done_callback(wake)
    refusal.add_done_callback(wake)
    try:
        yield _OPENING
        while not refusal.done():
            if reading.done() and queue.empty():
                reading.result()
                return
            if each := await queue.get():
                yield each
    finally:
        reading.cancel()
