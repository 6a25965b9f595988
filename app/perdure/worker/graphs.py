"""A worker's way into LangGraph, which is slow to import and so is loaded when a run first needs it."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING

from perdure.db.database import Database
from perdure.runs.rows import RunRow
from perdure.spec.definition import Definition
from perdure.steps.assembly import Engine
from perdure.steps.stops import Park, Stop

if TYPE_CHECKING:
    from perdure.drivers.checkpoints import Checkpoints


class Graphs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._loading = asyncio.Lock()
        self._checkpoints: Checkpoints | None = None

    async def drive_graph(self, engine: Engine, current: Definition) -> Stop:
        """Drive a user's graph. `current` is the agent's definition as this worker has it."""
        checkpoints = await self._load()
        from perdure.drivers.graph.running import run_graph

        return await engine.steps.drive(run_graph(engine, checkpoints, current), runs_users_code=True)

    async def drive_loop(self, run: RunRow, drive: Callable[[], Awaitable[Stop]]) -> Stop:
        """Drive the agent loop, which enters its graph when it first pauses.

        A run that is only handed back stays outside, so that a drain never waits for the import.
        """
        if run.checkpoint_id:
            return await self._in_graph(run, drive)
        stop = await drive()

        async def paused() -> Stop:
            return stop

        return await self._in_graph(run, paused) if isinstance(stop, Park) else stop

    async def aclose(self) -> None:
        if self._checkpoints:
            await self._checkpoints.aclose()

    async def _in_graph(self, run: RunRow, drive: Callable[[], Awaitable[Stop]]) -> Stop:
        checkpoints = await self._load()
        from perdure.drivers.agent.graph import in_graph

        return await in_graph(run, checkpoints, drive)

    async def _load(self) -> "Checkpoints":
        """The imports run in one thread, so the loop and its other threads go on meanwhile."""
        async with self._loading:
            if not self._checkpoints:
                self._checkpoints = await asyncio.to_thread(_import_all, self._database)
            return self._checkpoints


def _import_all(database: Database) -> "Checkpoints":
    from perdure.drivers.checkpoints import Checkpoints, import_saver

    import_saver(database)
    import_module("perdure.drivers.agent.graph")
    import_module("perdure.drivers.graph.running")
    return Checkpoints(database)
