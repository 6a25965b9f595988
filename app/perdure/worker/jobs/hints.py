"""The loop that jobs share: look for work, then wait for a hint or for the next poll."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from perdure.db.database import Database


async def keep_looking(
    database: Database, topic: str, look: Callable[[], Awaitable[float]], hinted: asyncio.Event | None = None
) -> None:
    """`look` returns how many seconds may pass before the next. Setting `hinted` cuts that short, as a hint does."""
    hinted = hinted or asyncio.Event()
    with database.notifications.subscribe(topic, hinted.set):
        while True:
            hinted.clear()
            pause = await look()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await hinted.wait()
