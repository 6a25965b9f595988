"""Finds a missing provider key before a run is spent on finding it."""

import contextlib
from collections.abc import Iterable

from perdure.errors import ConfigError
from perdure.models.routes import UnknownModel, resolve
from perdure.spec.config import Config


def models_of(config: Config, agent: str) -> list[str]:
    """The agent's, and those of the sub-agents that it can reach."""
    reached = [agent] if agent in config.agents else []
    for name in reached:
        reached += [other for other in config.agents[name].agents if other in config.agents and other not in reached]
    return [model for name in reached if (model := config.agents[name].model)]


def require_keys(config: Config, models: Iterable[str]) -> None:
    for model in models:
        with contextlib.suppress(UnknownModel):  # a function, or a mistake that loading the config reports
            if (
                not model.startswith("python/")
                and (route := resolve(model, config.providers)).needs_key
                and not route.key
            ):
                raise ConfigError(route.missing_key, code="missing_key")
