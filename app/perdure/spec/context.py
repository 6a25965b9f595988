"""How much of a conversation an agent's model is sent."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from perdure.spec.base import Section, any_case
from perdure.spec.policy import Count


def _mode(value: object) -> object:
    """YAML reads a bare `off` as false."""
    return ("auto" if value else "off") if isinstance(value, bool) else any_case(value)


class ContextSpec(Section):
    keep_rounds: Count | None = Field(default=None, ge=1)
    """A round is a reply with the results of its calls."""
    max_tool_chars: Count | None = Field(default=None, ge=200)
    max_tokens: Count | None = Field(default=None, ge=100)
    summarize: Annotated[Literal["auto", "aggressive", "off"] | None, BeforeValidator(_mode)] = None
    summary_model: str | None = None
    strategy: str | None = None
    """`file:name` in a plugin file, or the name given to an object in code."""

    @model_validator(mode="before")
    @classmethod
    def _strategy_alone(cls, data: Any) -> Any:
        return {"strategy": data} if isinstance(data, str) and ":" in data else data
