"""Wait for a condition, for a bounded time. Both functions return the condition's first true value."""

import asyncio
import inspect
import time

PATIENCE = 60.0
"""Seconds. Generous, since it is only ever spent in full by a test that fails."""

_INTERVAL = 0.02


def until(condition, what, *, timeout=PATIENCE, interval=_INTERVAL):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, timeout, what, value)
        time.sleep(interval)
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError(f"the condition for {what} is async: use `await async_until(...)`")
    return value


async def async_until(condition, what, *, timeout=PATIENCE, interval=_INTERVAL):
    """Like `until`, but leaves the event loop running. The condition may be sync or async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(deadline, timeout, what, value)
        await asyncio.sleep(interval)


def _check(deadline, timeout, what, value):
    if time.monotonic() > deadline:
        raise AssertionError(f"waited {timeout:g} s for {what}; the condition last gave {value!r}")
