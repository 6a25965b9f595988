"""The checkpointer of a user's graph: the stock one, behind the run's fence."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import ERROR, INTERRUPT
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.serde.base import SerializerProtocol

from perdure.drivers.checkpoints import Checkpoints, next_version
from perdure.drivers.graph.serializer import is_plain
from perdure.drivers.graph.shielding import shielded
from perdure.errors import InvalidRequest
from perdure.steps.assembly import Engine

T = TypeVar("T")

_BOXED = "__perdure_text__"


def _number_later_than(checkpoint_id: str) -> None:
    """LangGraph makes an id from this host's clock, and takes the highest id for the latest checkpoint.

    If the last worker's clock was ahead of ours, the graph would go back to that worker's checkpoint at its next pause.
    LangGraph keeps its ids rising within a process, so we raise the time that it counts from.
    """
    ids: Any = checkpoint_ids
    ids._last_v6_timestamp = max(ids._last_v6_timestamp or 0, ids.UUID(checkpoint_id).time)


class FencedSaver(BaseCheckpointSaver[str]):
    """Its sync methods serve a sync node that calls `subgraph.invoke()`."""

    def __init__(
        self,
        engine: Engine,
        checkpoints: Checkpoints,
        serde: SerializerProtocol,
        on_saved: Callable[[str], None],
        before_subgraph: Callable[[], Awaitable[None]],
    ) -> None:
        """`on_saved` is told the id of each task whose result has become durable."""
        super().__init__(serde=serde)
        self.namespaces: set[str] = set()
        """Of the graph, and of the subgraphs that keep their checkpoints here."""
        self._claim, self._checkpoints, self._on_saved = engine.claim, checkpoints, on_saved
        self._steps, self._before_subgraph = engine.steps, before_subgraph
        self.loop, self._thread = asyncio.get_running_loop(), threading.current_thread()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        self.namespaces.add(config["configurable"].get("checkpoint_ns", ""))
        saved: CheckpointTuple | None = await self._read(lambda saver: saver.aget_tuple(config))
        if saved:
            _number_later_than(saved.checkpoint["id"])
            values = saved.checkpoint["channel_values"]
            values |= {name: box[_BOXED] for name, box in values.items() if isinstance(box, dict) and _BOXED in box}
        return saved

    async def aget_delta_channel_history(self, **arguments: Any) -> Any:
        return await self._read(lambda saver: saver.aget_delta_channel_history(**arguments))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if config["configurable"].get("checkpoint_ns"):
            await shielded(self._before_subgraph())
        # The Postgres saver puts a bare string or number into JSONB. In a dict, it goes through our serializer.
        values = checkpoint["channel_values"]
        boxes = {
            name: {_BOXED: value}
            for name, value in values.items()
            if isinstance(value, str | int | float) and not is_plain(value)
        }
        storable = checkpoint.copy()
        storable["channel_values"] = values | boxes
        # A box is stored even if its value is not new, because release 0.1.0 may have stored that value bare.
        versions = {name: version for name, version in checkpoint["channel_versions"].items() if name in boxes}
        versions |= new_versions
        saved: RunnableConfig = await self._write(lambda saver: saver.aput(config, storable, metadata, versions))
        return saved

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if self._steps.is_closed and any(channel == ERROR for channel, _ in writes):
            return  # LangGraph takes the tasks that a park cancels for failures
        await self._write(lambda saver: saver.aput_writes(config, writes, task_id, task_path))
        if not any(channel in (ERROR, INTERRUPT) for channel, _ in writes):
            self._on_saved(task_id)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.on_loop(self.aget_tuple(config))

    def get_delta_channel_history(self, **arguments: Any) -> Any:
        return self.on_loop(self.aget_delta_channel_history(**arguments))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self.on_loop(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.on_loop(self.aput_writes(config, writes, task_id, task_path))

    def get_next_version(self, current: str | None, channel: None) -> str:
        return next_version(current)

    def on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        """From a node's thread, do the work on the worker's event loop and wait for it."""
        if threading.current_thread() is self._thread:
            work.close()
            raise InvalidRequest(
                "an async node made a blocking call; await a subgraph's ainvoke(), or the store's async methods"
            )
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def _read(self, read: Any) -> Any:
        return await self._claim.persist(lambda: self._checkpoints.read(self.serde, read))

    async def _write(self, write: Any) -> Any:
        return await self._claim.persist(lambda: self._checkpoints.write_fenced(self._claim.run, self.serde, write))
