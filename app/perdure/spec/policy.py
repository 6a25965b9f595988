"""What an agent and its sub-agents may do, and how much they may spend."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from perdure.spec.base import Duration, Names, Section


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Count = Annotated[int, BeforeValidator(_not_a_switch)]


class Policy(Section):
    prohibited: Names = ()
    default_deny: bool = False
    """A tool that is neither in `allowed` nor under `approvals` needs approval."""
    allowed: Names = ()
    max_iterations: Count | None = Field(default=None, ge=1)
    """Model turns, with the sub-agents'. The agent's own `max_iterations` counts only its own."""
    max_tokens: Count | None = Field(default=None, ge=1)
    max_cost_usd: Annotated[float, BeforeValidator(_not_a_switch)] | None = Field(
        default=None, gt=0, allow_inf_nan=False
    )
    max_working_time: Duration | None = None
    max_repeats: Count = Field(default=10, ge=2)
    """How often in a row the same calls may get the same results."""

    @property
    def has_budget(self) -> bool:
        return bool(self.max_iterations or self.max_tokens or self.max_cost_usd or self.max_working_time)
