"""The library gives lists where the API gives pages."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from perdure.db.paging import MAX_LIMIT
from perdure.errors import InvalidRequest
from perdure.records import Page

T = TypeVar("T")


async def gathered(read: Callable[[int, str | None], Awaitable[Page[T]]], limit: int | None = None) -> list[T]:
    """`read` takes a page's size and a cursor. With no limit, every page is read."""
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InvalidRequest("limit: must be a whole number, 1 or more")
    found: list[T] = []
    cursor = None
    while True:
        page = await read(MAX_LIMIT if limit is None else min(limit - len(found), MAX_LIMIT), cursor)
        found += page.data
        if len(found) == limit or not (cursor := page.next_cursor):
            return found
