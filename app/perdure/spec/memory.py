"""What agents remember, and what they learn."""

import unicodedata
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from perdure.spec.base import Duration, Names, Section, any_case
from perdure.text import Json

Ask = Callable[[list[Json], Json], Awaitable[Any]]
"""What an extractor is given to reach the model with: `await ask(messages, json_schema)` is the reply's JSON."""

MAX_INJECTED = 100
IN_DATABASE = ("local", "mem0")


def skill_key(name: str) -> str:
    """What a skill's name is matched by, however a model or a person has typed it."""
    return "-".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def _model(value: object) -> object:
    if not (isinstance(value, str) or callable(value) or hasattr(value, "complete") or hasattr(value, "ainvoke")):
        raise ValueError("should be a model's name, as in openai/gpt-4o-mini")
    return value


def _extractor(value: object) -> object:
    if not (":" in value if isinstance(value, str) else callable(value)):
        raise ValueError("should be a function in a plugin file, as in shop:extract")
    return value


def _backend(value: object) -> object:
    if any_case(value) in IN_DATABASE:
        return any_case(value)
    if not (":" in value if isinstance(value, str) else hasattr(value, "search")):
        raise ValueError("should be `local`, or a store in a plugin file, as in shop:store")
    return value


def _user(name: str) -> str:
    if not 0 < len(name) <= 200 or not name.isprintable():
        raise ValueError("should be 1 to 200 printable characters")
    return name


_Model = Annotated[Any, AfterValidator(_model)]
_Extractor = Annotated[Any, AfterValidator(_extractor)]


class MemorySpec(Section):
    backend: Annotated[Any, AfterValidator(_backend)] = "local"
    """`local`, a `MemoryStore`, or `plugin_file:name` of one."""
    user_id: Annotated[str, AfterValidator(_user)] | None = None
    """Whose memory a run with no user has."""
    task_summaries: bool = False
    summary_limit: int = Field(default=5, ge=0, le=MAX_INJECTED)
    auto_remember: bool = False
    remember_exchange: bool = False
    inject_limit: int = Field(default=5, ge=0, le=MAX_INJECTED)
    model: _Model = None
    extractor: _Extractor = None
    compression: Annotated[
        Literal["auto", "aggressive", "off"],
        BeforeValidator(lambda value: "off" if value is False else any_case(value)),  # YAML reads a bare `off` as false
    ] = "auto"
    ltm_path: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _implied(cls, data: Any) -> Any:
        """A section that names no kind of memory means facts, as in agentji. One that names some gets only those."""
        if isinstance(data, bool):
            return {"task_summaries": data, "auto_remember": data}
        if not isinstance(data, dict):
            return data
        given = {key for key, value in data.items() if value is not None} - {"compression"}
        if given and given.isdisjoint(("task_summaries", "auto_remember", "remember_exchange")):
            return data | {"auto_remember": True}
        return data

    @property
    def remembers(self) -> bool:
        return self.task_summaries or self.auto_remember or self.remember_exchange


class ImprovementSpec(Section):
    enabled: bool = False
    """For a run that doesn't say, by `improve`."""
    model: _Model = None
    skills: Names = ()
    """Only these. By default, all."""
    idle_after: Duration = 600
    extractor: _Extractor = None

    @model_validator(mode="before")
    @classmethod
    def _switch(cls, data: Any) -> Any:
        return {"enabled": data} if isinstance(data, bool) else data
