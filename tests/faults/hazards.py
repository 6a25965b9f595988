"""Tools that misbehave, and a model that notes each of its turns in the ledger."""

import asyncio
import contextlib
import os
import signal

from perdure import tool
from tests.support import scripts
from tests.support.ledger import FOLDER_VARIABLE, Ledger
from tests.support.waiting import async_until, until


def ledger():
    return Ledger(os.environ[FOLDER_VARIABLE])


async def model(messages, tools):
    ledger().record("model", turn=sum(message["role"] == "assistant" for message in messages))
    return await scripts.model(messages, tools)


@tool(effect="read")
async def crash() -> str:
    """Kill the process."""
    ledger().record("crash")
    await async_until(lambda: not ledger().is_held("crash"), "the release of crash")
    os.kill(os.getpid(), signal.SIGKILL)
    return "unreachable"


@tool
async def hog() -> str:
    """Block the event loop."""
    ledger().record("hog")
    until(lambda: not ledger().is_held("hog"), "the release of hog")
    return "hogged"


@tool(effect="read")
async def watch() -> str:
    """Wait, and note being stopped."""
    ledger().record("watch")
    try:
        await async_until(lambda: not ledger().is_held("watch"), "the release of watch")
    except asyncio.CancelledError:
        ledger().record("stopped")
        raise
    return "watched"


@tool
async def cling() -> str:
    """Never return, even when cancelled."""
    ledger().record("cling")
    for _ in range(170):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(1)
    return "gave up"
