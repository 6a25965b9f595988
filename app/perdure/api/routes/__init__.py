"""Every module here that has a `router` is served. Make the router with `perdure.api.routing.api_router`."""

import importlib
import pkgutil
from collections.abc import Iterator

from fastapi import APIRouter

_BUSIEST = ("runs", "approvals", "events", "chat")
"""A request is matched against each route in turn."""


def routers() -> Iterator[APIRouter]:
    for name in dict.fromkeys([*_BUSIEST, *(found.name for found in pkgutil.iter_modules(__path__))]):
        if router := getattr(importlib.import_module(f"{__name__}.{name}"), "router", None):
            yield router
