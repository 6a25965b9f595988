"""Every module here that has a `router` is served. Make the router with `perdure.api.routing.api_router`."""

import importlib
import pkgutil
from collections.abc import Iterator

from fastapi import APIRouter


def routers() -> Iterator[APIRouter]:
    for found in pkgutil.iter_modules(__path__):
        if router := getattr(importlib.import_module(f"{__name__}.{found.name}"), "router", None):
            yield router
