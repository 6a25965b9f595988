"""The checkpointer of a user's graph: the stock one, behind the run's fence, with answers from the journal."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import INTERRUPT, RESUME
from langgraph._internal._serde import build_serde_allowlist
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Interrupt

from perdure.agent.checkpoints import STRICT, Checkpoints, next_version
from perdure.agent.execution import Execution
from perdure.agent.workflows.nodes import AgentCall
from perdure.text import well_formed

_BOXED = "__perdure_text__"


@lru_cache(maxsize=256)
def serializer_for(graph: Any) -> JsonPlusSerializer:
    """Beyond LangGraph's safe types, it builds only the classes that the graph's own schemas name."""
    allowed: set[tuple[str, ...]] = set()
    for each in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
        builder = getattr(each, "builder", None)
        allowed |= build_serde_allowlist(schemas=list(builder.schemas) if builder else [], channels=each.channels)
    return STRICT.with_msgpack_allowlist(allowed)


class FencedSaver(BaseCheckpointSaver[str]):
    def __init__(
        self, execution: Execution, checkpoints: Checkpoints, graph: object, answers: Mapping[str, list[Any]]
    ) -> None:
        super().__init__(serde=serializer_for(graph))
        self.interrupts: dict[str, tuple[str, Interrupt]] = {}
        """Those raised in this pass, by id, each with the task that raised it."""
        self._execution, self._checkpoints, self._answers = execution, checkpoints, answers

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Each task's answers are put in place whole, never sent, so none can reach the wrong `interrupt()`."""
        saved = await self._execution.persist(
            lambda: self._checkpoints.read(self.serde, lambda saver: saver.aget_tuple(config))
        )
        if saved is None:
            return None
        writes = [write for write in saved.pending_writes or () if write[1] != RESUME]
        tasks = {task_id for task_id, _, _ in saved.pending_writes or ()} & self._answers.keys()
        writes += [(task_id, RESUME, list(self._answers[task_id])) for task_id in tasks]
        values = saved.checkpoint["channel_values"]
        values |= {name: value[_BOXED] for name, value in values.items() if isinstance(value, dict) and _BOXED in value}
        return saved._replace(pending_writes=writes)

    async def aget_delta_channel_history(self, **arguments: Any) -> Any:
        return await self._execution.persist(
            lambda: self._checkpoints.read(self.serde, lambda saver: saver.aget_delta_channel_history(**arguments))
        )

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        storable = checkpoint.copy()
        storable["channel_values"] = {name: _boxed(value) for name, value in checkpoint["channel_values"].items()}
        saved: RunnableConfig = await self._write(lambda saver: saver.aput(config, storable, metadata, new_versions))
        return saved

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        storable = [
            (channel, self._noted(value, task_id) if channel == INTERRUPT else value) for channel, value in writes
        ]
        await self._write(lambda saver: saver.aput_writes(config, storable, task_id, task_path))

    def get_next_version(self, current: str | None, channel: None) -> str:
        return next_version(current)

    def _noted(self, interrupts: Sequence[Interrupt], task_id: str) -> list[Interrupt]:
        for interrupt in interrupts:
            # A subgraph's task reports it first, and then each task around that one.
            self.interrupts.setdefault(interrupt.id, (task_id, interrupt))
        return [
            replace(each, value=vars(each.value)) if isinstance(each.value, AgentCall) else each for each in interrupts
        ]

    async def _write(self, write: Any) -> Any:
        execution = self._execution
        return await execution.persist(lambda: self._checkpoints.write_fenced(execution.run, self.serde, write))


def _boxed(value: object) -> object:
    """The Postgres saver puts a bare string into JSONB, which refuses NULs and lone surrogates."""
    if isinstance(value, str) and ("\x00" in value or well_formed(value) != value):
        return {_BOXED: well_formed(value)}
    return value
