"""What callers send to change or test a tenant's settings for an agent, and what they get back."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from perdure.ids import Label
from perdure.records import Record
from perdure.requests import MAX_MESSAGE_CHARS, Metadata, Request
from perdure.spec.gate import Gate
from perdure.spec.rules import Vars
from perdure.text import Json, plain_json_within

MAX_APPROVALS_CHARS = 100_000
MAX_INSTRUCTIONS_CHARS = 20_000
_READ_ONLY = ("agent", "revision", "updated_by", "updated_at")
_EXAMPLE: Json = {"approvals": {"refund": {"when": "args.amount > vars.limit"}}, "vars": {"limit": 100}}


def _within(limit: int) -> BeforeValidator:
    return BeforeValidator(lambda value: plain_json_within(limit, value))


class SettingsRequest(Request):
    """All of the settings. A key that is left out is cleared."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    approvals: Annotated[Json, _within(MAX_APPROVALS_CHARS)] | None = None
    """A gate or a list of gates for each tool, as in the config. They add to the operator's gates."""
    vars: Vars | None = None
    """What gates see as `vars` and tools as `ctx.vars`. Each key replaces the agent's default of that name."""
    instructions: Annotated[str, _within(MAX_INSTRUCTIONS_CHARS)] | None = None
    """Text that follows the system prompt in new runs."""
    model: Label | None = None
    """One of the agent's `tenant_models`, for new runs."""

    @model_validator(mode="before")
    @classmethod
    def _without_read_only_keys(cls, data: Any) -> Any:
        """A caller can read the settings, change one key, and send the whole answer back."""
        return {key: value for key, value in data.items() if key not in _READ_ONLY} if isinstance(data, dict) else data


class AgentSettings(Record):
    agent: str
    revision: int = 0
    """It goes up by one with each change. It is 0 until the first."""
    approvals: Json = Field(default_factory=dict)
    vars: Json = Field(default_factory=dict)
    instructions: str | None = None
    model: str | None = None
    updated_by: str | None = None
    updated_at: datetime | None = None


class OtherGate(Record):
    gate: Gate
    agent: str
    """The agent that has the gate."""
    set_by: Literal["operator", "tenant"]


class SettingsTool(Record):
    name: str
    description: str
    parameters: Json
    """A JSON Schema."""
    gates: list[OtherGate]
    """The operator's gates on it, and those in the tenant's settings for a sub-agent."""
    prohibited: bool
    also_started_as: list[str]
    """Sub-agents that reach the tool and that a caller can start directly. These settings don't hold in such a run."""


class SettingsOptions(Record):
    """What a form for an agent's settings needs to know."""

    agent: str
    tools: list[SettingsTool]
    """Its own and its sub-agents'."""
    covered: dict[str, list[str]]
    """The tools that each key of the stored `approvals` stands for. A key may be a tool's id, or a plugin's."""
    vars: Json
    """The operator's defaults."""
    model: str | None
    """The agent's own."""
    models: list[str]
    """The tenant may choose one of these."""
    takes_instructions: bool
    sub_agents: list[str]
    """They have settings of their own."""


class SettingsTestRequest(Request):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"tool": "refund", "arguments": {"order": "A-1", "amount": 500}}]}
    )

    tool: Label
    """The name by which a model calls it. It may be a sub-agent's tool."""
    arguments: Annotated[Json, _within(MAX_MESSAGE_CHARS)] = Field(default_factory=dict)
    settings: SettingsRequest | None = None
    """Settings to try in place of the stored ones. They are not saved."""
    user_id: Label | None = None
    app_id: Label | None = None
    metadata: Metadata = Field(default_factory=dict)
    """With `user_id` and `app_id`, it describes the run, for conditions that read them."""


class SettingsTest(Record):
    gates: list[Gate]
    """The operator's and the tenant's gates that the call would have to meet."""
    prohibited: bool
    """The operator forbids the tool, so the call would be refused whatever its gates."""
