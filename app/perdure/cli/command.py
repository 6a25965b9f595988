"""What every command has in common: an event loop, logging, and how a mistake is reported."""

import contextlib
import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec

import typer

from perdure.cli import logs, terminal
from perdure.errors import PerdureError

P = ParamSpec("P")

FAILED, MISTAKE, PARKED = 1, 2, 3


def command(function: Callable[P, Coroutine[Any, Any, int | None]]) -> Callable[P, None]:
    """Make a command of an async function, which may return an exit status.

    If it has the parameter `as_json`, and that is set, only `terminal.show_json` reaches standard output.
    """

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        import asyncio

        as_json = bool(kwargs.get("as_json"))
        with terminal.opened(as_json=as_json):
            try:
                with logs.to_stderr(), asyncio.Runner(loop_factory=_loop_factory()) as runner:
                    status = runner.run(function(*args, **kwargs))
            except PerdureError as error:
                with contextlib.suppress(PerdureError):  # the output itself may be what is wrong
                    terminal.note(f"Error: {error.message}", "red")
                    if as_json:
                        terminal.show_json({"error": {"code": error.code, "message": error.message}})
                status = MISTAKE
        raise typer.Exit(status or 0)

    return run


def _loop_factory() -> Callable[[], Any] | None:
    try:
        import uvloop
    except ImportError:
        return None
    return uvloop.new_event_loop
