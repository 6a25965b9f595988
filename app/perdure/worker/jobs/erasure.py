"""Goes on with erasures that were too large for their request, or whose process died."""

import asyncio
import contextlib

from perdure.agent.execution import Services
from perdure.lifecycle.erasing import TOPIC, Eraser
from perdure.operations.memories import own_store

_POLL_SECONDS = 5


async def run(services: Services, queue: str) -> None:
    database, hinted = services.database, asyncio.Event()
    eraser = Eraser(database, own_store(services.config))
    with database.notifications.subscribe(TOPIC, hinted.set):
        while True:
            hinted.clear()
            for erasure in (due := await eraser.due(database)):
                await eraser.take_turn(erasure)
            if not due:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await hinted.wait()
