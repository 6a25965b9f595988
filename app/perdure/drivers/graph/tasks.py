"""Stands between LangGraph and each task of a user's graph: a node, a `Send`, a subgraph's node or a `@task`.

LangGraph has no hook around a task, and a subgraph that a node's code calls can't be reached beforehand. So the two
functions through which it runs every task are wrapped. So is the way in which a
`ToolNode` runs a call. They change nothing for a graph that Perdure is not running.
"""

import asyncio
import contextlib
import copy
import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import count
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import run_in_executor
from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import CONFIG_KEY_RUNTIME, CONFIG_KEY_SCRATCHPAD, PUSH
from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt, NodeTimeoutError
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel, _runner
from langgraph.pregel._write import ChannelWrite
from langgraph.runtime import RunControl
from langgraph.types import PregelExecutableTask

from perdure import threads
from perdure.drivers.checkpoints import Checkpoints
from perdure.drivers.graph.answers import Answers, Asked
from perdure.drivers.graph.context import default_context
from perdure.drivers.graph.flows import NodeFlow, calls_flow
from perdure.drivers.graph.intents import Intents, Visit, as_update, pause
from perdure.drivers.graph.interrupts import Interrupts
from perdure.drivers.graph.nodes import for_this_visit, key_of_visit, run_context
from perdure.drivers.graph.saver import FencedSaver
from perdure.drivers.graph.subgraphs import Subgraphs
from perdure.drivers.graph.tool_nodes import VISIT, ToolCalls, is_tool_node, runs_only_tools
from perdure.drivers.workflow.results import current_flow
from perdure.steps.assembly import Engine
from perdure.text import Json

_TASKS = "__perdure_tasks"
_THREADS = 128
"""For the sync nodes of one graph or subgraph, in one run."""


class Tasks:
    """The tasks of a graph, while one worker has its run."""

    def __init__(
        self,
        engine: Engine,
        intents: Intents,
        interrupts: Interrupts,
        checkpoints: Checkpoints,
        serde: SerializerProtocol,
    ) -> None:
        _wrap_langgraph()
        self.engine, self.steps, self.intents, self.interrupts = engine, engine.steps, intents, interrupts
        self.subgraphs = Subgraphs(engine.recorder)
        self.saver = FencedSaver(engine, checkpoints, serde, intents.saved, self.subgraphs.record)
        self.tool_calls = ToolCalls(engine, intents, interrupts, serde)
        self.flows: dict[str, NodeFlow] = {}
        """Of each unfinished visit's latest try."""
        open_steps = (step for step in engine.recorder.calls() if step.key and not step.finished)
        self.with_open_steps = {key for step in open_steps for key in step.scope.split("/")}
        self.interrupted = self.must_pass_again = False
        self.threads: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_THREADS))
        self._namespaces: set[str] = set()

    @property
    def configurable(self) -> Json:
        return {_TASKS: self}

    def takes(self, task: PregelExecutableTask) -> bool:
        """A subgraph with `checkpointer=False` has new task ids at each start, so it counts as its node's own code."""
        namespace = task.config["configurable"]["checkpoint_ns"]
        is_called_by_node = task.path[-1] is True
        if namespace.rpartition("|")[0] not in (self._namespaces if is_called_by_node else self.saver.namespaces):
            return False
        self._namespaces.add(namespace)
        return True


@cache
def _wrap_langgraph() -> None:
    _wrap_runner(_runner)
    _wrap_tool_node(ToolNode)
    _wrap_defaults(Pregel)


def _tasks_of(config: Any) -> Tasks | None:
    tasks: Tasks | None = config.get("configurable", {}).get(_TASKS)
    return tasks


def _wrap_runner(runner: Any) -> None:
    run, arun = runner.run_with_retry, runner.arun_with_retry

    def run_task(task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
        with _hosted(task) as hosted:
            return run(hosted, *args, **kwargs)

    async def arun_task(task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
        with _hosted(task) as hosted:
            return await arun(hosted, *args, **kwargs)

    runner.run_with_retry, runner.arun_with_retry = run_task, arun_task


def _wrap_tool_node(kind: Any) -> None:
    run, arun = kind._execute_tool_sync, kind._execute_tool_async

    def execute(node: ToolNode, request: Any, input_type: Any, config: Any) -> Any:
        if (tasks := _tasks_of(config)) and request.tool:
            return tasks.saver.on_loop(tasks.tool_calls.execute(node, request, input_type, config))
        return run(node, request, input_type, config)

    async def aexecute(node: ToolNode, request: Any, input_type: Any, config: Any) -> Any:
        work = tasks.tool_calls.execute if (tasks := _tasks_of(config)) and request.tool else arun
        return await work(node, request, input_type, config)

    kind._execute_tool_sync, kind._execute_tool_async = execute, aexecute


def _wrap_defaults(kind: Any) -> None:
    """Under `sync` durability, LangGraph waits for a checkpoint even in a subgraph that has no checkpointer."""
    stock = kind._defaults

    def defaults(graph: Pregel[Any], config: Any, **options: Any) -> Any:
        if _tasks_of(config) and graph.checkpointer is False:
            options["durability"] = "async"
        return stock(graph, config, **options)

    kind._defaults = defaults


@contextlib.contextmanager
def _hosted(task: PregelExecutableTask) -> Iterator[PregelExecutableTask]:
    tasks = _tasks_of(task.config)
    if tasks is None or not tasks.takes(task):
        yield task
        return
    hosted = _Task(tasks, task)
    try:
        try:
            yield replace(task, proc=hosted)
        except NodeTimeoutError:
            if tasks.intents.is_open(hosted.visit):  # the next pass asks a person what came of it
                tasks.intents.timed_out.add(hosted.visit.key)
                tasks.must_pass_again = True
                hosted.visit.must_wait()
                pause(hosted.visit)
            raise
    except BaseException as error:
        # If a conditional edge fails, LangGraph would take its node for finished, and end the graph there on resume.
        task.writes.clear()
        tasks.interrupted |= isinstance(error, GraphInterrupt) and hosted.visit.parent is None
        raise


class _Task(Runnable[Any, Any]):
    """A node's code and the writers after it. It is invoked once for each try of the node's `RetryPolicy`."""

    def __init__(self, tasks: Tasks, task: PregelExecutableTask) -> None:
        self._tasks, self._task = tasks, task
        steps = task.proc.steps if isinstance(task.proc, RunnableSeq) else [task.proc]
        end = next((place for place, step in enumerate(steps) if isinstance(step, ChannelWrite)), len(steps))
        self._code: Any = RunnableSeq(*steps[:end]) if end > 1 else steps[0] if end else None
        self._writers = steps[end:]
        # The nodes of a subgraph, and the calls of a ToolNode, have intents of their own.
        is_subgraph = isinstance(self._code, Pregel) and self._code.checkpointer is not False
        self._has_intent = self._code is not None and not is_subgraph and not runs_only_tools(self._code)
        configurable = task.config["configurable"]
        self.visit = Visit(task.id, task.name, configurable.get(VISIT), self._arguments)
        self.visit.chooses_next = _returns_command(function := _function_of(self._code))
        self.visit.is_tool_node = is_tool_node(self._code)
        # A run can't park while one of its tools is running, so `flow` does not work inside one.
        self._may_use_flow = not any(visit.is_tool_call for visit in self.visit.lineage)
        self._calls_flow = self._may_use_flow and calls_flow(function)
        self._branch = ""
        configurable[VISIT] = self.visit  # in place, since LangGraph makes the config of a `@task` from this one

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        proc, config = self._for_one_try(config)
        try:
            return proc.invoke(input, config)
        except GraphInterrupt:
            self._tasks.saver.on_loop(self._paused())
            raise

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        proc, config = self._for_one_try(config)
        try:
            return await proc.ainvoke(input, config)
        except GraphInterrupt:
            await self._paused()
            raise

    async def _paused(self) -> None:
        self._tasks.intents.paused(self.visit)
        if self.visit.parent:  # a TaskGroup around a subgraph or a `@task` cancels the calls beside it
            self._tasks.steps.set_aside(self.visit.parent.scope)
        await self._tasks.interrupts.ask()

    def _for_one_try(self, config: Any) -> tuple[Any, RunnableConfig]:
        tasks, configurable = self._tasks, config["configurable"]
        answers = Answers(self._task.id, tasks.interrupts.answers.get(self._task.id, ()), self._ask)
        self.visit.equal_calls.clear()
        runtime = configurable[CONFIG_KEY_RUNTIME]
        if self._has_intent and tasks.intents.is_write(self.visit):
            # A drain must not stop a subgraph that this node's code calls, or the code would run again from its top.
            runtime = runtime.override(control=RunControl())
        if isinstance(self._code, Pregel) and runtime.context is None:
            runtime = runtime.override(context=default_context(self._code))
        is_subgraph = isinstance(self._code, Pregel)
        counter = (
            count().__next__ if is_subgraph else tasks.subgraphs.counter(self._task.id, partial(self._caller, answers))
        )
        scratchpad = replace(answers.scratchpad(configurable[CONFIG_KEY_SCRATCHPAD]), subgraph_counter=counter)
        changes = {CONFIG_KEY_SCRATCHPAD: scratchpad, CONFIG_KEY_RUNTIME: runtime}
        proc: Any = self._task.proc
        if self._code is not None:
            proc = copy.copy(proc)
            proc.steps = [_Code(partial(self._run_code, answers), tasks.saver), *self._writers]
        return proc, patch_configurable(config, changes)

    def _caller(self, answers: Answers) -> str:
        """Which part of the node's code is running. It is empty in a thread that the node started."""
        if answers.is_in_own_flow:
            return "node"
        return self._tasks.steps.branch.removeprefix(self._branch) if asyncio._get_running_loop() else ""

    def _ask(self, asked: Asked | None) -> None:
        tasks = self._tasks
        get_config()["configurable"].get(VISIT, self.visit).must_wait()  # which may be a tool call of this node
        tasks.steps.set_aside(self.visit.scope)  # a TaskGroup cancels the calls beside an interrupt
        if asked:
            tasks.interrupts.asked.append(asked)
            if tasks.intents.has_flow(self.visit):  # the node may go on waiting for a `flow` call
                tasks.saver.loop.call_soon_threadsafe(tasks.interrupts.ask_soon)

    async def _run_code(self, answers: Answers, input: Any, config: RunnableConfig, in_thread: bool) -> Any:
        tasks, visit, code = self._tasks, self.visit, self._code
        if self._task.id in tasks.interrupts.open_tasks and visit.key not in tasks.with_open_steps:
            visit.must_wait()  # the run woke for another task
            pause(visit)
        if given := await tasks.intents.given_result(visit, needs_intent=self._has_intent and not self._calls_flow):
            is_function = self._task.path[-1] is True
            return given.message if is_function else as_update(given.message, visit.chooses_next)
        if self._calls_flow:
            tasks.intents.uses_flow(visit)
        # A sync wrapper around a ToolNode's calls would block the event loop.
        in_thread |= isinstance(code, ToolNode) and bool(code._wrap_tool_call and not code._awrap_tool_call)
        work: Callable[[], Awaitable[Any]] = partial(
            self._with_flow, partial(_invoke, code, answers, input, config, in_thread)
        )
        if self._has_intent:
            work = partial(tasks.intents.run, visit, work)
        takes_thread = in_thread or _is_sync(code)
        async with (
            tasks.threads[visit.parent.key if visit.parent else ""] if takes_thread else contextlib.nullcontext()
        ):
            try:
                with tasks.steps.scope(visit.scope, has_own_effects=True):
                    result = await work()
                    if visit.waits:
                        pause(visit)
            except Exception as error:
                if not visit.waits or isinstance(error, GraphInterrupt):
                    raise
                pause(visit)  # the node's code, or a TaskGroup, turned the interrupt into another error
        tasks.steps.give_up_inside(visit.scope)
        return result

    async def _with_flow(self, work: Callable[[], Awaitable[Any]]) -> Any:
        """The code has a task of its own, so that a cancellation by LangGraph can be told from one by the code."""
        tasks, visit = self._tasks, self.visit
        calls = NodeFlow(tasks.engine, tasks.intents, tasks.interrupts, visit)
        if earlier := tasks.flows.get(visit.key):
            earlier.is_over = True
        tasks.flows[visit.key] = calls

        async def run() -> Any:
            current_flow.set(calls if self._may_use_flow else None)
            calls.refuse_direct_calls()
            run_context.set(lambda: for_this_visit(tasks.engine.contexts.for_step(0)))
            self._branch = tasks.steps.branch
            try:
                return await work()
            except Exception:
                if visit.tool_calls:  # a ToolNode raises as soon as one call does, and the others must get to end
                    await asyncio.wait(visit.tool_calls)
                raise
            except SystemExit as error:  # it would stop the event loop
                raise RuntimeError("the node raised SystemExit") from error

        code = asyncio.create_task(run())
        try:
            await asyncio.wait([code])
            if tasks.steps.is_closed and (own := asyncio.current_task()):
                own.cancel()  # whatever the code made of being parked is neither a result nor an error
                await asyncio.sleep(0)
        except asyncio.CancelledError as error:
            tasks.steps.set_aside(visit.scope)
            code.cancel(*error.args[:1])
            await asyncio.gather(code, return_exceptions=True)
            raise
        finally:
            if not visit.waits:
                calls.is_over = True
                tasks.flows.pop(visit.key, None)
        return code.result()

    def _arguments(self) -> Json:
        context = self._tasks.engine.contexts.for_step(0)
        shown = {"idempotency_key": key_of_visit(context, self._task.config)}
        return shown | {"input": self._task.input} if self._task.path[0] == PUSH else shown


class _Code(Runnable[Any, Any]):
    """Has one async function do the work, whether the graph around it was called with `invoke` or `ainvoke`."""

    def __init__(self, run: Callable[..., Any], saver: FencedSaver) -> None:
        self._run, self._saver = run, saver

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return self._saver.on_loop(self._run(input, config, True))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return await self._run(input, config, False)


async def _invoke(code: Any, answers: Answers, input: Any, config: RunnableConfig, in_thread: bool) -> Any:
    """Sync code gets a thread of its own. The loop's default pool is small, and belongs to the host program."""

    def begin(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        answers.node_begins()
        return function(*args, **kwargs)

    if in_thread or (_is_sync(code) and isinstance(code, RunnableLambda)):
        return await threads.call(begin, code.invoke, input, config)
    if _is_sync(code):
        code = copy.copy(code)
        code.afunc = partial(threads.call, begin, code.func)
    return await begin(code.ainvoke, input, config)


def _is_sync(code: object) -> bool:
    if isinstance(code, RunnableCallable):
        return getattr(code.afunc, "func", None) is run_in_executor
    return isinstance(code, RunnableLambda) and not hasattr(code, "afunc")


def _function_of(code: object) -> Any:
    return inspect.unwrap(code.func or code.afunc) if type(code) is RunnableCallable else None  # type: ignore[arg-type]


def _returns_command(function: Any) -> bool:
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    return "Command" in names or "Command" in str(getattr(function, "__annotations__", {}).get("return"))
