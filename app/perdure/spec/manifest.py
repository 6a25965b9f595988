"""`plugin.yaml`, which describes a plugin folder."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from perdure.spec.base import Names, Section
from perdure.spec.problems import InvalidConfig, Problem
from perdure.spec.validation import validated
from perdure.spec.yaml_file import read_yaml

MANIFEST_NAMES = ("plugin.yaml", "plugin.yml")
_TYPES = {"mcp_tool": "tool", "subagent": "sub_agent"}


def _type(value: object) -> object:
    spelled = str(value).strip().lower().replace("-", "_")
    return _TYPES.get(spelled, spelled)


class ManifestEntry(Section):
    capability_id: str = ""
    type: Annotated[Literal["tool", "skill", "sub_agent"], BeforeValidator(_type)] = "tool"
    name: str = ""
    description: str = ""
    tags: Names = ()
    system_prompt: str = ""
    """With it, a skill or a sub-agent needs no code."""
    tools: Names = ()
    model: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.capability_id or self.name):
            raise ValueError("a capability needs a capability_id or a name")
        if self.system_prompt and self.type == "tool":
            raise ValueError("system_prompt goes with `type: skill` or `type: sub_agent`")
        if (self.tools or self.model) and not self.system_prompt:
            raise ValueError("tools and model go with a system_prompt")
        return self


class Manifest(Section):
    plugin_id: str | None = Field(default=None, min_length=1)
    name: str = ""
    description: str = ""
    version: str = "1"
    tags: Names = ()
    capabilities: tuple[ManifestEntry, ...] = ()


def load_manifest(file: Path) -> Manifest:
    document = read_yaml(file)
    try:
        return validated(Manifest, {} if document is None else document)
    except InvalidConfig as error:
        raise InvalidConfig(Problem(p.level, str(file), str(p)) for p in error.problems) from None
