"""litellm, imported once and run on one event loop in a thread of its own.

It binds its HTTP clients and its logging queue to a loop for the whole process, while our callers' loops come and go.
Its own loop also keeps its import off theirs, and its executor clear of blocking tools.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_ENVIRONMENT = {
    # Without these three, importing litellm fetches files from the network and loads `.env`.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    # Otherwise call 501 to a host waits for a connection, unseen. `max_concurrency` is the limit.
    "AIOHTTP_CONNECTOR_LIMIT": "0",
    "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "0",
}

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id: a fork has no copy of the thread


async def run(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on litellm's loop. Cancelling the caller cancels it."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _loop()))


@cache
def library() -> Any:
    """The litellm module. Call this only from work given to `run`."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    import litellm

    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    return litellm


def _loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.SelectorEventLoop()
            threading.Thread(target=loop.run_forever, name="perdure-models", daemon=True).start()
        return loop
