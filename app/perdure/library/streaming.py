"""A run's events as they come."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Literal, Self

from perdure.errors import PerdureError
from perdure.library.confirming import Confirmer
from perdure.library.engine import Engine
from perdure.records import Event, Run
from perdure.runs import reading

Begin = Callable[[], Awaitable[tuple[Engine, Confirmer, Run]]]


class RunStream:
    """Iterate it for the events, until the run has ended or needs a person. Leaving early does not stop the run."""

    def __init__(self, begin: Begin, after: int, timeout: float | None) -> None:
        self._after, self._timeout = after, timeout
        self._deadline: float | None = None
        self._engine: Engine | None = None
        self._run: Run | None = None
        self._events = self._follow(begin)

    @property
    def run(self) -> Run:
        """As it was when the events began, or, once they are over, when they stopped."""
        if self._run is None:
            raise PerdureError("The stream has no run yet: iterate it, or await its result()")
        return self._run

    async def result(self) -> Run:
        """Skip the remaining events."""
        async for _ in self:
            pass
        return self.run

    async def aclose(self) -> None:
        await self._events.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        try:
            async with asyncio.timeout_at(self._deadline) as limit:
                return await anext(self._events)
        except TimeoutError:
            if not (limit.expired() and self._engine):
                raise
            self._run = await reading.get_run(self._engine.database, self._engine.reader, self.run.id)
            raise StopAsyncIteration from None

    async def _follow(self, begin: Begin) -> AsyncGenerator[Event]:
        engine, confirmer, self._run = await begin()
        self._engine, run = engine, self._run
        if self._timeout is not None:
            self._deadline = asyncio.get_running_loop().time() + self._timeout
        turn = asyncio.create_task(engine.wait_for_turn(run))  # only for its warning
        turn.add_done_callback(lambda task: task.cancelled() or task.exception())
        until: Literal["settled", "caught_up"] = "settled"
        has_completed = False
        try:
            while True:
                async with contextlib.aclosing(engine.events(run.id, self._after, until)) as events:
                    async for event in events:
                        self._after = event.id
                        has_completed = has_completed or (event.type, event.run_id) == ("run.completed", run.id)
                        yield event
                if until == "settled":
                    # Someone else may have moved it on since, so the events are read once more after the run is.
                    self._run = run = await engine.until(run.id, lambda _: True)
                    until = "caught_up" if run.settled else "settled"
                    if not has_completed:
                        continue
                await engine.told(run.root_id)
                if not await confirmer.ask_next(run):
                    return
                engine.relay(run.root_id)
                until = "settled"
        finally:
            turn.cancel()
