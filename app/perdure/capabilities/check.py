"""Validates a config and loads all that it names, without calling a model."""

from pathlib import Path

from pydantic import BaseModel, PrivateAttr

from perdure.capabilities.assembly import assemble
from perdure.capabilities.catalog import Catalog
from perdure.capabilities.listing import CapabilityListing
from perdure.spec.loader import load_config
from perdure.spec.problems import InvalidConfig, Problem


class Report(BaseModel):
    ok: bool
    capabilities: list[CapabilityListing]
    problems: list[Problem]

    _catalog: Catalog | None = PrivateAttr(default=None)

    @property
    def catalog(self) -> Catalog | None:
        """For reading definitions: its MCP connections are closed. None unless `ok`."""
        return self._catalog


async def check(path: str | Path) -> Report:
    """A user's mistake is a problem in the report, never an exception."""
    try:
        config = load_config(path)
    except InvalidConfig as error:
        return Report(ok=False, capabilities=[], problems=error.problems)
    async with assemble(config) as assembly:
        capabilities = [capability for plugin in assembly.plugins for capability in plugin.capabilities]
        report = Report(ok=assembly.catalog is not None, capabilities=capabilities, problems=assembly.problems)
        report._catalog = assembly.catalog
        return report
