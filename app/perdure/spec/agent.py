"""One agent as its author declared it. YAML, `Agent(...)` and the builder all make this."""

from typing import Literal

from pydantic import Field

from perdure.spec.base import Duration, Spec
from perdure.spec.gate import Gate
from perdure.text import Json

Modality = Literal["text", "image", "audio", "video"]


class Policy(Spec):
    prohibited: tuple[str, ...] = ()


class Handoff(Spec):
    """A named value that agents pass on to each other."""

    key: str
    description: str


class AgentSpec(Spec):
    model: str | None = None
    system_prompt: str = ""
    description: str = ""
    tools: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    mcps: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    builtins: tuple[str, ...] = ()
    max_iterations: int = Field(default=50, ge=1)
    tool_timeout: Duration = 60
    parallel_agents: bool = True
    model_params: Json = Field(default_factory=dict)
    accepted_inputs: tuple[Modality, ...] = ("text",)
    output_format: Modality = "text"
    inputs: tuple[Handoff, ...] = ()
    outputs: tuple[Handoff, ...] = ()
    approvals: dict[str, Gate] = Field(default_factory=dict)
    policy: Policy = Policy()
