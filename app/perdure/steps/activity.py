"""Knows what a run is doing in this worker, and notices when nothing in it can go on."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from perdure import log_context
from perdure.runs.step_types import CallStep
from perdure.runs.transitions import Ending
from perdure.steps.stops import HandBack, Stopping, Waiting
from perdure.steps.tasks import RunTasks


class Activity:
    def __init__(self) -> None:
        self.under_way: dict[int, asyncio.Future[None]] = {}
        """The steps that an executor is working on. Each future is done when the executor returns."""
        self.waiting: dict[int, Waiting] = {}
        self.held: dict[object, CallStep] = {}
        """Requests that may not begin until their code has asked for all of its recorded steps."""
        self.own_code: set[str] = set()
        """The scopes whose code may be in the middle of an effect of its own."""
        self.stop: Ending | HandBack | None = None
        self.error: BaseException | None = None
        self.is_closed = False
        self.tasks: RunTasks | None = None
        """Only for a driver that runs a user's code."""
        self._own_tasks: set[asyncio.Task[None]] = set()
        self._callers: set[asyncio.Task[Any]] = set()
        self._changed = asyncio.Event()

    @property
    def has_one_task(self) -> bool:
        return not self.tasks or len(self.tasks.live) == 1

    def changed(self) -> None:
        if self.waiting or self.held or self.stop or self.error:
            self._changed.set()

    def request_stop(self, stop: Ending | HandBack) -> None:
        if not isinstance(self.stop, Ending):
            self.stop = stop
        self.changed()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that the user's code can neither cancel nor catch the errors of."""
        self._own_tasks.add(task := log_context.start_apart(work))
        task.add_done_callback(self._own_task_ended)
        return task

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Only tasks that wait for the engine are cancelled at a park. Another may serve a client that runs share."""
        task = asyncio.current_task()
        assert task
        self._callers.add(task)
        try:
            yield
        finally:
            self._callers.discard(task)

    async def run_until_still(
        self, driver: Coroutine[Any, Any, Ending], patience: Callable[[], float], *, runs_users_code: bool
    ) -> list[CallStep]:
        """Return the requests that are still held. `patience` is how long a task may be busy outside any step."""
        self.tasks = RunTasks() if runs_users_code else None
        main = self.tasks.start(driver) if self.tasks else asyncio.create_task(driver)
        main.add_done_callback(self._driver_ended)
        try:
            while not await self._is_still(main, patience):
                await self._changed.wait()
            return list(self.held.values())
        finally:
            self.is_closed = True
            await self._cancel_tasks(main)

    async def _is_still(self, main: asyncio.Task[Ending], patience: Callable[[], float]) -> bool:
        self._changed.clear()
        since, pause = time.monotonic(), 0.0
        while not (self.error or self.under_way or self._own_tasks or self._changed.is_set()):
            if main.done():
                return self.stop is not None
            if self.own_code or not (self.waiting or self.stop or self.held):
                return False
            if not self.tasks or self.tasks.are_idle or time.monotonic() - since > patience():
                return True
            await asyncio.sleep(pause)
            pause = min(2 * pause + 0.0005, 0.05)
        if self.error:
            raise self.error
        return False

    def _own_task_ended(self, task: asyncio.Task[None]) -> None:
        self._own_tasks.discard(task)
        error = None if task.cancelled() else task.exception()  # asyncio logs an error that nobody has read
        self.error = self.error or error
        self.changed()

    def _driver_ended(self, main: asyncio.Task[Ending]) -> None:
        error = RuntimeError("the driver was cancelled") if main.cancelled() else main.exception()
        if self.is_closed:
            return
        if error is None or isinstance(error, Stopping):
            self.request_stop(error.stop if error else main.result())
        else:
            self.error = error
            self.changed()

    async def _cancel_tasks(self, main: asyncio.Task[Ending]) -> None:
        """A step records what it must as it is cancelled, so we wait for it. A user's cleanup gets only a moment."""
        ours: list[asyncio.Task[Any]] = [*self._own_tasks, *([] if self.tasks or main.done() else [main])]
        theirs = [task for task in {main, *self._callers} if not task.done()] if self.tasks else []
        for task in (*ours, *theirs):
            task.cancel()
        if self.tasks:
            self.tasks.close()
        if ours:
            await asyncio.wait(ours)
        if theirs:
            await asyncio.wait(theirs, timeout=0.2)
