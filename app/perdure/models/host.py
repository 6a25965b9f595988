"""litellm, imported once and run on one event loop in a thread of its own.

It binds its HTTP clients and its logging queue to a loop for the whole process, while our callers' loops come and go.
Its own loop also keeps its import off theirs, and its executor clear of blocking tools.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")

_ENVIRONMENT = {
    # Without these three, importing litellm fetches files from the network and loads `.env`.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    # Otherwise call 501 to a host waits for a connection, unseen. Zero would mean aiohttp's default, 100.
    "AIOHTTP_CONNECTOR_LIMIT": "100000",
    "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "100000",
}

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id: a fork has no copy of the thread


def run(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """Start `work` on litellm's loop. Cancelling the future cancels it."""
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _loop()))


@cache
def library() -> Any:
    """The litellm module. Call this only from work given to `run`."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    litellm: Any = import_module("litellm")
    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    # Its default takes 100 equal pieces in a row, as in a long rule or a table of zeros, for a failure.
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = 10_000
    atexit.register(_shut_down)  # after litellm's own handlers, so that it runs before them
    return litellm


async def warm() -> None:
    """Import litellm and call it once, in memory, since much of it loads only on first use."""
    litellm = library()
    import httpx2
    from openai import AsyncOpenAI

    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "."}}
    answer = {"id": "warm", "object": "chat.completion", "created": 0, "model": "warm", "choices": [choice]}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=answer))
    async with AsyncOpenAI(api_key="none", http_client=httpx2.AsyncClient(transport=transport)) as client:
        messages = [{"role": "user", "content": "."}]
        nowhere = {"api_base": "http://127.0.0.1:0", "api_key": "none", "max_retries": 0, "no-log": True}
        await litellm.acompletion("custom_openai/warm", messages, client=client, **nowhere)


def _shut_down() -> None:
    """Close connections on the loop that owns them. litellm would try on a new one, and leave warnings."""

    async def close() -> None:
        from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER

        await GLOBAL_LOGGING_WORKER.flush()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await library().close_litellm_async_clients()

    if loop := _loops.get(os.getpid()):
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close(), loop).result(2)


def _loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.SelectorEventLoop()
            threading.Thread(target=loop.run_forever, name="perdure-models", daemon=True).start()
        return loop
