import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from perdure.threads import call


async def test_blocked_calls_never_wait_for_each_other():
    everyone = threading.Barrier(100)
    assert sorted(await asyncio.gather(*(call(everyone.wait, 20) for _ in range(100)))) == list(range(100))


async def test_context_variables_follow_and_a_returned_awaitable_is_awaited():
    variable = contextvars.ContextVar("variable")
    variable.set("here")
    assert await call(lambda: asyncio.sleep(0, variable.get())) == "here"


@pytest.mark.parametrize("error", [SystemExit(3), StopIteration(), asyncio.CancelledError()])
async def test_errors_that_would_stop_the_loop_are_ordinary(error):
    def blocking():
        raise error

    async def awaiting():
        raise error

    for function in (blocking, awaiting):
        with pytest.raises(RuntimeError, match=type(error).__name__):
            await call(function)


async def test_cancelling_the_caller_is_not_mistaken_for_an_error():
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call(asyncio.Event().wait), 0.01)


def test_an_abandoned_thread_does_not_hold_up_exit():
    program = """
import asyncio, contextlib, threading
from perdure.threads import call
async def main():
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(call(threading.Event().wait), 0.01)
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
