"""Plugins and their capabilities as plain data, for showing and storing."""

from typing import Literal

from perdure.spec.base import Spec

CapabilityType = Literal["tool", "skill", "sub_agent"]


class CapabilityListing(Spec):
    id: str
    type: CapabilityType
    name: str
    description: str
    tags: tuple[str, ...] = ()
    version: str = "1"


class PluginListing(Spec):
    id: str
    name: str
    description: str = ""
    tags: tuple[str, ...] = ()
    version: str = "1"
    capabilities: tuple[CapabilityListing, ...] = ()
