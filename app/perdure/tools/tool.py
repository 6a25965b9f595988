"""Defines `@tool`, and converts whatever users pass as a tool."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, Literal, TypedDict, TypeVar, Unpack, cast, overload

from pydantic import TypeAdapter, ValidationError

from perdure import threads
from perdure.errors import ConfigError, InvalidRequest
from perdure.spec.base import Duration
from perdure.spec.definition import Effect, ToolSchema
from perdure.spec.problems import suggestion
from perdure.text import Json
from perdure.tools.arguments import as_tags, checked_effect, checked_name
from perdure.tools.base import DidNotHappen, Happened, Reconciled, Retry, Tool, ToolContext
from perdure.tools.langchain import from_langchain, is_langchain_tool
from perdure.tools.signature import Signature, takes_context, underlying

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__perdure_tool__"
_DURATION: TypeAdapter[float] = TypeAdapter(Duration)

needs_flow: ContextVar[Callable[[str], bool] | None] = ContextVar("perdure_needs_flow", default=None)
"""A driver sets it around a run's own code. It says, by a tool's name, whether that code may not call the function."""


class ToolOptions(TypedDict, total=False):
    effect: Effect
    version: str | int
    name: str
    description: str
    timeout: float | str | None
    retry: Retry | None
    reconcile: Callable[..., Any] | None
    compensate: Callable[..., Any] | None
    on_unknown: Literal["ask", "tell_model"]
    repeatable: bool
    summary: Callable[..., str] | None
    tags: Iterable[str]


@dataclass(frozen=True)
class _Declaration:
    name: str
    options: ToolOptions
    scope: Mapping[str, Any] = field(default_factory=dict)


@overload
def tool(fn: F, /, **options: Unpack[ToolOptions]) -> F: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
def tool(fn: F | None = None, /, **options: Unpack[ToolOptions]) -> F | Callable[[F], F]:
    """Make a sync or async function a tool. It stays callable as before, except in a workflow's code.

    Args:
        effect: "read", "idempotent" or "write" (the default). A write that was cut off is never repeated unasked.
        version: Change it when approvals given for the old code should not carry over.
        name: What the model calls it. The function's name by default.
        description: The docstring by default.
        timeout: Seconds, or like "5m". The agent's `tool_timeout` by default.
        retry: Which errors are tried again.
        reconcile: Finds out whether a call that was cut off took effect.
        compensate: Undoes a call when its run is rolled back. It takes any of the tool's parameters, and `result`.
        on_unknown: Whether a person ("ask") or the model ("tell_model") hears of an unknown outcome.
        repeatable: Whether a model may repeat this write, with the same arguments, without a person being asked.
        summary: Describes a call in a line, for approvers.
        tags: For finding it.
    """
    # Under `from __future__ import annotations`, hints may name classes that are local to the caller.
    frame = inspect.currentframe()
    caller = frame.f_back if frame else None
    scope = dict(caller.f_locals) if caller and caller.f_locals is not caller.f_globals else {}

    def decorate(function: F) -> F:
        declaration = _declare(function, options, scope)
        marked = _forwarder(
            function, declaration.name
        )  # a new object, since one function may be declared as several tools
        setattr(marked, _MARK, declaration)
        return cast(F, marked)

    return decorate if fn is None else decorate(fn)


def is_tool(obj: object) -> bool:
    """Say whether it was declared as a tool, unlike a plain function."""
    return _declaration_of(obj) is not None or issubclass(type(obj), Tool) or is_langchain_tool(obj)


def name_of(fn: Any) -> str:
    """The name of the tool that a function is."""
    declared = _declaration_of(fn)
    return declared.name if declared else str(getattr(fn, "name", None) or getattr(fn, "__name__", fn))


def as_tool(obj: object) -> Tool:
    """Make a `Tool` from a decorated function, a plain function, a LangChain tool or a `Tool`."""
    if isinstance(obj, Tool):
        return obj
    if is_langchain_tool(obj):
        return from_langchain(obj)
    if not callable(obj):
        raise ConfigError(f"a {type(obj).__name__} is not a tool; give a function or a LangChain tool")
    return _build(
        obj, _declaration_of(obj.func if isinstance(obj, functools.partial) else obj) or _declare(obj, {}, {})
    )


def _declaration_of(obj: object) -> _Declaration | None:
    # The lookup is static, since a module's other objects may be proxies that act on any attribute access.
    mark = inspect.getattr_static(obj.__func__ if type(obj) is MethodType else obj, _MARK, None)
    return mark if isinstance(mark, _Declaration) else None


def _forwarder(fn: Callable[..., Any], name: str) -> Callable[..., Any]:
    async def forward_async(*args: Any, **kwargs: Any) -> Any:
        return await forward(*args, **kwargs)

    def forward(*args: Any, **kwargs: Any) -> Any:
        if (is_refused := needs_flow.get()) and is_refused(name):
            raise InvalidRequest(
                f"{name} is a tool, and calling it directly would run it without its gates and leave no record. "
                f"Use `await flow.tool({name!r}, ...)`"
            )
        return fn(*args, **kwargs)

    return functools.update_wrapper(forward_async if inspect.iscoroutinefunction(fn) else forward, fn)


def _declare(fn: object, options: ToolOptions, scope: Mapping[str, Any]) -> _Declaration:
    if isinstance(fn, staticmethod | classmethod):
        raise ConfigError(f"put @{type(fn).__name__} above @tool, not below it")
    if not callable(fn) or inspect.isclass(fn):
        raise ConfigError(f"@tool goes on a function, not on {fn!r}; its options are keywords, as in @tool(name=...)")
    source = underlying(fn)
    name = checked_name(options.get("name") or getattr(source, "__name__", type(source).__name__))
    if fault := _fault(fn, name, options):
        raise ConfigError(f"tool {name!r}: {fault}")
    return _Declaration(name, options, scope)


def _fault(fn: object, name: str, options: ToolOptions) -> str | None:
    effect, retry = checked_effect(options.get("effect", "write"), name), options.get("retry")
    for option in options.keys() - ToolOptions.__annotations__.keys():
        return f"unknown option {option!r}{suggestion(option, ToolOptions.__annotations__)}"
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        return "a generator can't be a tool; return the whole result"
    if options.get("on_unknown", "ask") not in ("ask", "tell_model"):
        return "on_unknown must be 'ask' or 'tell_model'"
    if (undo := options.get("compensate")) is not None:
        if effect == "read":
            return "a read has nothing to undo, so it takes no compensate"
        if inspect.isgeneratorfunction(undo) or inspect.isasyncgenfunction(undo):
            return "compensate must not be a generator"
    if not isinstance(options.get("repeatable", False), bool):
        return "repeatable must be True or False"
    if inspect.iscoroutinefunction(options.get("summary")):
        return "summary must not be async"
    try:
        _timeout(options)
    except ValidationError:
        return "timeout must be a positive number of seconds, or like '5m'"
    if retry is None:
        return None
    if not isinstance(retry, Retry) or retry.attempts < 1 or min(retry.backoff, retry.max_backoff) < 0:
        return "retry must be a Retry, with at least one attempt and no negative pause"
    errors = retry.on if isinstance(retry.on, tuple) else (retry.on,)
    if not all(inspect.isclass(error) and issubclass(error, BaseException) for error in errors):
        return "Retry's `on` must be a tuple of exception classes"
    if effect == "write" and {Exception, BaseException} & set(errors):
        return (
            "retrying a write after any error could repeat it; name the errors that prove nothing happened, "
            "as in Retry(on=(ConnectionRefusedError,)), or declare effect='idempotent'"
        )
    return None


def _timeout(options: ToolOptions) -> float | None:
    return None if options.get("timeout") is None else _DURATION.validate_python(options["timeout"])


def _build(fn: Callable[..., Any], declared: _Declaration) -> Tool:
    options = declared.options
    signature = Signature(fn, declared.name, declared.scope)

    async def invoke(arguments: Json, ctx: ToolContext) -> Any:
        bound = signature.bind(arguments, ctx)
        return await threads.call(fn, *bound.args, **bound.kwargs)

    reconciler, summary = options.get("reconcile"), options.get("summary")
    return Tool(
        schema=ToolSchema(
            name=declared.name,
            description=options.get("description") or signature.description,
            parameters=signature.schema,
            effect=options.get("effect", "write"),
            version=str(options.get("version", "1")),
        ),
        validate=signature.validate,
        invoke=invoke,
        timeout=_timeout(options),
        retry=options.get("retry"),
        reconcile=_Companion("reconcile", reconciler, fn, declared.name, signature).reconcile if reconciler else None,
        compensate=_compensation(fn, declared, signature),
        on_unknown=options.get("on_unknown", "ask"),
        repeatable=options.get("repeatable", False),
        summarize=_Companion("summary", summary, fn, declared.name, signature).summarize if summary else None,
        tags=as_tags(options.get("tags", ())),
    )


def _compensation(owner: object, of: _Declaration, signature: Signature) -> Tool | None:
    """A function that is declared as a tool itself keeps its name, timeout, retry, reconcile and summary."""
    if (fn := of.options.get("compensate")) is None:
        return None
    declared = _declaration_of(fn)
    options: ToolOptions = declared.options if declared else {"timeout": of.options.get("timeout")}
    functions = {"compensate": fn, "reconcile": options.get("reconcile"), "summary": options.get("summary")}
    parts = {
        role: _Companion(role, function, owner, of.name, signature, has_result=True)
        for role, function in functions.items()
        if function is not None
    }
    name = declared.name if declared else getattr(underlying(fn), "__name__", "")
    result: Json = {"result": {}} if any(part.takes_result for part in parts.values()) else {}
    return Tool(
        schema=ToolSchema(
            name=name if declared or (name.isidentifier() and name != of.name) else f"undo_{of.name}",
            description=f"Undo a call of {of.name}.",
            parameters=signature.schema | {"properties": result | signature.schema["properties"]},
            effect="idempotent" if options.get("effect") == "idempotent" else "write",
            version=str(options.get("version", "1")),
        ),
        validate=dict,
        invoke=parts["compensate"].call,
        timeout=_timeout(options),
        retry=options.get("retry"),
        reconcile=parts["reconcile"].reconcile if "reconcile" in parts else None,
        summarize=parts["summary"].summarize if "summary" in parts else None,
    )


class _Companion:
    """Wraps a `reconcile`, `compensate` or `summary` function, which takes any of its tool's parameters by name."""

    def __init__(
        self,
        role: str,
        fn: Callable[..., Any],
        owner: object,
        tool: str,
        signature: Signature,
        *,
        has_result: bool = False,
    ) -> None:
        if not callable(fn):
            raise ConfigError(f"tool {tool!r}: {role} must be a function")
        if inspect.ismethod(owner) and next(iter(inspect.signature(fn).parameters), None) == "self":
            fn = functools.partial(fn, owner.__self__)
        self._fn, self._signature = fn, signature
        self._wanted: set[str] = set()
        self._contexts: list[str] = []
        known = [parameter.name for parameter in signature.parameters]
        offers_result = has_result and "result" not in known
        known += ["result"] if offers_result else []
        for name, parameter in inspect.signature(fn).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self._wanted.update(known)
            elif name in known:
                self._wanted.add(name)
            elif name in signature.contexts or takes_context(fn, parameter):
                self._contexts.append(name)
            elif parameter.default is parameter.empty:
                hint = suggestion(name, known)
                raise ConfigError(f"tool {tool!r}: its {role} function takes {name!r}, which the tool doesn't{hint}")
        self.takes_result = offers_result and "result" in self._wanted

    async def call(self, arguments: Json, ctx: ToolContext) -> Any:
        return await threads.call(self._fn, **self._bound(arguments, ctx))

    def _bound(self, arguments: Json, ctx: ToolContext) -> dict[str, Any]:
        values = {"result": arguments.get("result")} | self._signature.values(arguments)
        return {name: values[name] for name in self._wanted} | dict.fromkeys(self._contexts, ctx)

    async def reconcile(self, arguments: Json, ctx: ToolContext) -> Reconciled:
        answer = await self.call(arguments, ctx)
        if answer is DidNotHappen:
            return DidNotHappen()
        if answer is None or isinstance(answer, Happened | DidNotHappen):
            return answer
        raise TypeError(f"reconcile must return Happened(result), DidNotHappen() or None, not {type(answer).__name__}")

    def summarize(self, arguments: Json, ctx: ToolContext) -> str:
        return str(self._fn(**self._bound(arguments, ctx)))
