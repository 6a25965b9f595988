"""Calls users' functions, sync or async, so that none can stall or stop the process."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

DEADLINE = "deadline"
"""Cancel with this message to stop an async function but go on waiting for a thread, which nothing can stop."""


async def call(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a sync one in a thread of its own. Cancelling abandons the thread."""
    bound = partial(fn, *args, **kwargs)
    is_async = inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
    result = bound() if is_async else await _in_thread(bound)
    if not inspect.isawaitable(result):
        return result
    try:
        return await result
    except SystemExit as error:
        raise _ordinary(error) from error
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        raise _ordinary(error) from error  # something the function awaited was cancelled, not its caller


async def _in_thread(fn: Callable[[], Any]) -> Any:
    # Not a pool: blocked tools would exhaust it, and its threads are joined when the process exits.
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[Any] = loop.create_future()

    def settle(result: Any, error: Exception | None) -> None:
        if outcome.done():
            return
        if error is None:
            outcome.set_result(result)
        else:
            outcome.set_exception(error)

    def work() -> None:
        result, error = None, None
        try:
            result = fn()
        except BaseException as raised:
            error = _ordinary(raised)
        with contextlib.suppress(RuntimeError):  # the loop closed while the function was blocked
            loop.call_soon_threadsafe(settle, result, error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="perdure-call", daemon=True).start()
    while not outcome.done():
        try:
            await asyncio.wait([outcome])
        except asyncio.CancelledError as cancelled:
            if cancelled.args != (DEADLINE,):
                outcome.cancel()
                raise
    return outcome.result()


def _ordinary(error: BaseException) -> Exception:
    """An error that fails one call only. A future can't carry StopIteration, and SystemExit would end the loop."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    ordinary = RuntimeError(f"the function raised {error!r}")
    ordinary.__cause__ = error
    return ordinary
