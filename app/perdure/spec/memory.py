"""What agents remember, and what they learn."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from perdure.spec.base import Names, Section, any_case


class MemorySpec(Section):
    backend: str = "local"
    user_id: str | None = None
    auto_remember: bool = True
    inject_limit: int = Field(default=5, ge=0)
    compression: Annotated[
        Literal["auto", "aggressive", "off"],
        BeforeValidator(lambda value: "off" if value is False else any_case(value)),  # YAML reads a bare `off` as false
    ] = "auto"
    ltm_path: str | None = None
    task_summaries: bool = False


class ImprovementSpec(Section):
    enabled: bool = False
    model: str | None = None
    skills: Names = ()
