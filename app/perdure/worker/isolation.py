"""Keeps one bad run from holding up the rest of a batch, which may be other tenants'."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from perdure.errors import NotFound, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[object]]) -> int:
    """Return how many were dealt with. Only an outage stops it."""
    done = 0
    for item in items:
        try:
            await act(item)
        except NotFound:  # erased meanwhile
            pass
        except Unavailable:
            raise
        except Exception:
            log.exception("The worker failed to deal with %s, and will try again", item)
            continue
        done += 1
    return done
