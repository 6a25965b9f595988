"""Turns each `flow` call into a request to the engine, and its outcome into a value or an exception."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from perdure import threads
from perdure.drivers.rollback import roll_back, shortfall
from perdure.drivers.workflow.results import Called, Failed, Rejected
from perdure.errors import InvalidRequest
from perdure.requests import MAX_INPUT_CHARS, MAX_MESSAGE_CHARS, RunRequest, SignalRequest, checked, describe
from perdure.runs.outcomes import Answered, Refused, Returned, Signalled, SignalTimedOut, Voted
from perdure.runs.result_text import ERROR, result_text
from perdure.runs.rollback_report import RollbackReport
from perdure.runs.step_types import NoteStep
from perdure.spec.base import Duration
from perdure.spec.gate import DecisionKind, Gate
from perdure.spec.problems import suggestion
from perdure.steps.binding import Binding
from perdure.steps.contexts import Contexts
from perdure.steps.engine import Steps
from perdure.steps.recorder import Recorder
from perdure.steps.requests import FunctionCall, Request, StepOutcome, ToolCall, child_call
from perdure.text import Json, as_json, digest, dumps, plain_json_within, printable
from perdure.tools.base import ToolContext
from perdure.tools.frameworks import names_in
from perdure.tools.signature import takes_context
from perdure.tools.suspension import AskHuman, AwaitSignal, Sleep
from perdure.tools.tool import is_tool, name_of, needs_flow

_DURATION: TypeAdapter[float] = TypeAdapter(Duration)
_MAX_SHOWN_CHARS = 10_000


class FlowCalls:
    """The calls of one workflow, or of one visit of a graph's node."""

    def __init__(self, steps: Steps, recorder: Recorder, binding: Binding, contexts: Contexts, scope: str = "") -> None:
        self.steps, self.recorder, self.binding, self.scope = steps, recorder, binding, scope
        self.loop, self._contexts = asyncio.get_running_loop(), contexts
        self._patches: dict[str, bool] | None = None

    async def run(self, request: Request) -> StepOutcome:
        return await self.steps.run(request, scope=self.scope)

    def refuse_direct_calls(self) -> None:
        """From now on in this task. A graph's node may use the function of a tool that its agent doesn't list."""
        needs_flow.set(lambda name: not self.scope or name in self.binding.tools)

    def context(self) -> ToolContext:
        return self._contexts.for_step(0)

    async def call(
        self, tool: str | Callable[..., Any], given: Sequence[Any], named: Json, decisions: tuple[DecisionKind, ...]
    ) -> Called:
        name = tool if isinstance(tool, str) else name_of(tool)
        if name not in (tools := self.binding.tools):
            hint = suggestion(name, tools) or f". It has {', '.join(tools) or 'none'}"
            raise InvalidRequest(
                f"flow: list {name!r} under the `tools` of the agent {self.binding.definition.name}{hint}"
            )
        arguments = _as_json(_only_set(_by_name(tool, given, named)), f"An argument of {name}")
        outcome = await self.run(ToolCall(name, arguments, decisions=decisions, is_resumable=not self.scope))
        if isinstance(outcome.result, Answered):
            return Called(as_json(outcome.result.message), as_json(outcome.arguments), ran=bool(outcome.took_effect))
        return Called(self._value(outcome), as_json(outcome.arguments), ran=True)

    async def agent(self, name: str, input: object) -> Any:
        if name not in (agents := self.binding.agents):
            own = self.binding.definition.name
            raise InvalidRequest(f"flow: list {name!r} under the `agents` of the agent {own}{suggestion(name, agents)}")
        request = checked(RunRequest, agent=name, input=_as_json(input, f"The input for {name}"))
        return self._value(await self.run(child_call(name, request.input)))

    async def ask(self, question: object, schema: Json | type | None, gate_keys: Mapping[str, Any]) -> Any:
        if "when" in gate_keys:
            raise InvalidRequest("flow.ask takes no `when`. Put the call in an `if`")
        try:
            gates = (Gate.model_validate(gate_keys),) if gate_keys else ()
        except ValidationError as error:
            raise InvalidRequest(f"flow.ask: {describe(error.errors())}") from None
        if schema is not None and not isinstance(schema, dict):
            schema = TypeAdapter(schema).json_schema()
        request = AskHuman(_as_json(question, "The question", MAX_MESSAGE_CHARS), _checked_schema(schema), gates)
        return self._value(await self.run(request))

    async def sleep(self, duration: float | str | timedelta) -> None:
        await self.run(Sleep(_seconds(duration, "flow.sleep")))

    async def signal(self, name: str, timeout: float | str | timedelta | None) -> Any:
        seconds = None if timeout is None else _seconds(timeout, "flow.signal")
        return self._value(await self.run(AwaitSignal(checked(SignalRequest, name=name).name, seconds)))

    async def step(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Json) -> Any:
        if not callable(function):
            raise InvalidRequest("flow.step takes a function and its arguments, as in flow.step(look_up, order)")
        bound = partial(function, *args, **kwargs)  # this also unwraps a function that is a partial itself
        name = getattr(bound.func, "__name__", type(bound.func).__name__)
        if is_tool(bound.func):
            raise InvalidRequest(f"{name} is a tool, and flow.step would run it without its gates. Use flow.tool")
        arguments = {"args": list(map(_shown, bound.args)), **{key: _shown(v) for key, v in bound.keywords.items()}}
        # A closure's values and a random draw are in no argument, so equal calls are told apart by their tasks.
        branch = "" if self.scope else self.steps.branch

        async def call() -> Any:
            self.refuse_direct_calls()
            return await threads.call(bound)

        return self._value(await self.run(FunctionCall(name, arguments, call, f"{branch} {_identity(bound.func)}")))

    async def rollback(self) -> RollbackReport:
        report = await roll_back(self.steps, self.recorder, self.scope)
        if problem := shortfall(report):
            raise Failed(problem, report=report)
        return report

    def patched(self, name: str) -> bool:
        if self._patches is None:
            notes = (step for step in self.recorder.steps.values() if isinstance(step, NoteStep))
            self._patches = {note.name: note.text == "new" for note in notes if note.kind == "patch"}
        if (key := f"{self.scope}/{printable(str(name))}") not in self._patches:
            self._patches[key] = not self.steps.is_replaying(self.scope)
            self.recorder.note("patch", name=key, text="new" if self._patches[key] else "old")
        return self._patches[key]

    def _value(self, outcome: StepOutcome) -> Any:
        """The code gets a copy, since it may change what it is given."""
        match outcome.result:
            case Returned(value, is_cut=False):
                return as_json(value)
            case Returned():
                raise Failed("The call was made, but its value is too long to record", outcome.took_effect)
            case Signalled(payload=payload):
                return payload
            case SignalTimedOut(name):
                raise TimeoutError(f"The signal {name} did not arrive in time")
            case Voted(approved=True):
                return True
            case Voted(message=said, expired=expired):
                if expired:
                    raise Rejected("Nobody answered in time", "expired")
                raise Rejected(f"The answer was no. {said}".strip(), said=said)
        raise self.failure(outcome)

    def failure(self, outcome: StepOutcome) -> Rejected | Failed:
        result, step = outcome.result, self.recorder.call(outcome.seq)
        message = f"{step and step.name}: {result_text(step).removeprefix(ERROR)}"
        if (
            isinstance(result, Refused)
            and result.reason not in ("invalid", "cancelled")
            and outcome.took_effect is False
        ):
            return Rejected(message, result.reason.removeprefix("repeat_"), result.detail)
        return Failed(message, outcome.took_effect)


def _by_name(tool: str | Callable[..., Any], given: Sequence[Any], named: Json) -> Json:
    if not given:
        return named
    if isinstance(tool, str):
        raise InvalidRequest(f"flow: give the arguments of {tool} by name")
    parameters = inspect.signature(tool).parameters.values()
    names = [parameter.name for parameter in parameters if not takes_context(tool, parameter)]
    if len(given) > len(names) or named.keys() & names[: len(given)]:
        raise InvalidRequest(f"flow: {name_of(tool)} takes {', '.join(names) or 'no arguments'}, each once")
    return dict(zip(names, given, strict=False)) | named


def _only_set(value: Any) -> Any:
    """A model's unset fields must reach the tool unset, or a partial update would blank them."""
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_unset=True, by_alias=True)
    if isinstance(value, dict):
        return {key: _only_set(item) for key, item in value.items()}
    return list(map(_only_set, value)) if isinstance(value, list | tuple) else value


def _as_json(value: object, what: str, limit: int = MAX_INPUT_CHARS) -> Any:
    try:
        return plain_json_within(limit, as_json(value))
    except ValueError as error:
        raise InvalidRequest(f"{what} {error}") from None


def _identity(function: object) -> str:
    """Tells apart functions that share a name: a method by its class, and a lambda by the names that it uses."""
    name = str(getattr(function, "__qualname__", "")).rpartition("<locals>.")[2]
    if inspect.isfunction(function) and function.__name__ == "<lambda>":
        return " ".join(sorted({*names_in(function.__code__), *function.__code__.co_freevars}))
    return name


def _shown(argument: object) -> object:
    """Only the type of an argument such as a connection is recorded, and only the hash of a long one."""
    try:
        value = as_json(argument)
    except ValueError:
        return f"<{type(argument).__name__}>"
    return value if len(dumps(value)) <= _MAX_SHOWN_CHARS else f"<{type(value).__name__} {digest(value)}>"


def _seconds(duration: float | str | timedelta, call: str) -> float:
    """A time that has passed is no wait at all."""
    given = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if type(given) in (int, float) and float(given) <= 0:
        return 0
    try:
        return _DURATION.validate_python(given)
    except ValidationError:
        raise InvalidRequest(f"{call} takes seconds, a timedelta or a text like 4h, up to ten years") from None


def _checked_schema(schema: Json | None) -> Json | None:
    from jsonschema import Draft202012Validator, SchemaError  # slow to import

    try:
        Draft202012Validator.check_schema(schema or {})
    except SchemaError as error:
        raise InvalidRequest(f"flow.ask: `schema` is not a JSON Schema: {error.message}") from None
    return schema
