"""litellm, imported once and run on one event loop in a thread of its own.

It binds its HTTP clients and its logging queue to a loop for the whole process, while our callers' loops come and go.
Its own loop also keeps its import off theirs, and its executor clear of blocking tools.
"""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")

ENVIRONMENT = {
    # Without these three, importing litellm fetches files from the network and loads `.env`.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    # Otherwise call 501 to a host waits for a connection, unseen. Zero would mean aiohttp's default, 100.
    "AIOHTTP_CONNECTOR_LIMIT": "100000",
    "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "100000",
}
# All of these are empty or false until a program sets them.
_SETTINGS = (
    *("callbacks", "input_callback", "success_callback", "failure_callback", "service_callback"),
    *("_async_input_callback", "_async_success_callback", "_async_failure_callback"),
    *("cache", "max_budget", "pre_call_rules", "post_call_rules", "model_alias_map", "model_fallbacks"),
    *("api_base", "organization", "project", "headers", "proxy_auth", "drop_params", "modify_params"),
    *("route_all_chat_openai_to_responses", "openai_system_messages_first", "enable_json_schema_validation"),
    *("aclient_session", "network_mock", "force_ipv4", "disable_aiohttp_transport", "disable_aiohttp_trust_env"),
    *("ssl_certificate", "ssl_security_level", "ssl_ecdh_curve"),
)
# litellm adds this itself when it first loads its code for Gemini. It does nothing unless `litellm.cache` is set.
_ITS_OWN_CALLBACKS = ["cache"]

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id: a fork has no copy of the thread
_is_warm = False


def run(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """Start `work` on litellm's loop. Cancelling the future cancels it."""
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _loop()))


def call(function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    """`run`, for a plain function."""

    async def work() -> T:
        return function(*arguments)

    return run(work())


def is_customised() -> bool:
    """Whether the program has given litellm a callback, or a setting that changes its calls."""
    settings = getattr(sys.modules.get("litellm"), "__dict__", None)
    return settings is not None and (has_any(_SETTINGS) or settings.get("ssl_verify", True) is not True)


def has_any(names: Iterable[str]) -> bool:
    """Whether the program has made one of these settings of litellm, which must be imported already."""
    settings = vars(sys.modules["litellm"])
    return any(value and value != _ITS_OWN_CALLBACKS for value in map(settings.get, names))


@cache
def library() -> Any:
    """The litellm module. Call this only from work given to `run`."""
    for name, value in ENVIRONMENT.items():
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
    global _is_warm
    if _is_warm:
        return
    _is_warm, litellm = True, library()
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
