"""Hosts the agent loop in a LangGraph graph, whose one node is a whole pass: from a claim until the run must stop.

The journal holds the run's state, so the checkpoint only marks where the graph paused, and an ended run gets none.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.channels import EphemeralValue
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import interrupt

from perdure.db.checkpoint_names import thread_id
from perdure.drivers.checkpoints import STRICT, Checkpoints, next_version
from perdure.runs.rows import RunRow
from perdure.runs.transitions import Ending
from perdure.steps.stops import Stop

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 3
_CHANNEL = "pass"


@dataclass
class _Pass:
    """One invocation of the graph."""

    drive: Callable[[], Awaitable[Stop]]
    start: CheckpointTuple | None
    stop: Stop | None = None
    checkpoint: tuple[RunnableConfig, Checkpoint, CheckpointMetadata, ChannelVersions] | None = None
    writes: list[tuple[Sequence[tuple[str, Any]], str, str]] = field(default_factory=list)


_current: ContextVar[_Pass] = ContextVar("pass")


class _AtExit(BaseCheckpointSaver[str]):
    """Holds the one checkpoint of a pass until we know whether the run has ended."""

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return _current.get().start

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        _current.get().checkpoint = (config, checkpoint, metadata, new_versions)
        return {"configurable": {**config["configurable"], "checkpoint_id": checkpoint["id"]}}

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        _current.get().writes.append((writes, task_id, task_path))

    def get_next_version(self, current: str | None, channel: None) -> str:
        return next_version(current)


class _Node(Runnable[int, None]):
    """A bare `Runnable` has no callbacks around it, which would cost more than the rest of the graph."""

    def invoke(self, input: int, config: RunnableConfig | None = None, **_: Any) -> None:
        raise TypeError("the agent's graph runs only asynchronously")

    async def ainvoke(self, input: int, config: RunnableConfig | None = None, **_: Any) -> None:
        current = _current.get()
        current.stop = await current.drive()
        if not isinstance(current.stop, Ending):
            interrupt(type(current.stop).__name__)  # its answer is never used, since the loop reads the database


_GRAPH: Pregel[Any, Any, Any, Any] = Pregel(
    nodes={"loop": NodeBuilder().subscribe_only(_CHANNEL).do(_Node())},
    channels={_CHANNEL: EphemeralValue(int)},
    input_channels=_CHANNEL,
    output_channels=[],
    checkpointer=_AtExit(serde=STRICT),
    name="agent",
)


async def in_graph(run: RunRow, checkpoints: Checkpoints, drive: Callable[[], Awaitable[Stop]]) -> Stop:
    """It leaves the checkpoint to continue from in `run.checkpoint_id`."""
    thread = {"thread_id": thread_id(run.tenant, run.id), "checkpoint_ns": ""}
    start = await _load(checkpoints, thread, run.checkpoint_id) if run.checkpoint_id else None
    token = _current.set(current := _Pass(drive, start))
    try:
        await _GRAPH.ainvoke(None if start else 1, {"configurable": thread}, durability="exit")
    finally:
        _current.reset(token)
    assert current.stop is not None, "every way out of the graph sets it"
    if current.checkpoint and not isinstance(current.stop, Ending):
        run.checkpoint_id = await _save(checkpoints, run, current)
    return current.stop


async def _load(checkpoints: Checkpoints, thread: dict[str, str], checkpoint_id: str) -> CheckpointTuple | None:
    try:
        async with asyncio.timeout(_CHECKPOINT_SECONDS):
            saver = await checkpoints.saver()
            found = await saver.aget_tuple({"configurable": {**thread, "checkpoint_id": checkpoint_id}})
    except Exception as error:
        log.warning("%s continues from its journal, as its checkpoint failed to load: %r", thread["thread_id"], error)
        return None
    # A checkpoint without our channel is of an earlier graph, and the journal serves as well.
    return found if found and _CHANNEL in found.checkpoint["channel_values"] else None


async def _save(checkpoints: Checkpoints, run: RunRow, current: _Pass) -> str | None:
    assert current.checkpoint
    try:
        async with asyncio.timeout(_CHECKPOINT_SECONDS):
            saver = await checkpoints.saver()
            saved = await saver.aput(*current.checkpoint)
            for writes, task_id, task_path in current.writes:
                await saver.aput_writes(saved, writes, task_id, task_path)
    except Exception as error:
        log.warning("%s will continue from its journal, as its checkpoint failed: %r", run.id, error)
        return None
    return current.checkpoint[1]["id"]
