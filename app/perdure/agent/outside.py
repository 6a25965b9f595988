"""Starts users' code clear of our graph, which a graph of their own would otherwise take for its parent."""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def start(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    return asyncio.create_task(work, context=contextvars.Context())
