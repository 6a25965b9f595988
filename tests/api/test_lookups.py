"""Sharing a read of a key saves reads, and never gives a stale answer."""

import asyncio

import pytest

from perdure.api.lookups import SharedLookups
from perdure.errors import Unauthenticated


async def test_a_caller_shares_only_a_lookup_that_begins_after_it_asked():
    valid, reads, began, may_answer = {"a", "b"}, [], asyncio.Event(), asyncio.Event()

    async def look_up(key):
        reads.append(key)
        was_valid = key in valid
        began.set()
        if key == "a":
            await may_answer.wait()
        if not was_valid:
            raise Unauthenticated("revoked")
        return key.upper()

    lookups = SharedLookups(look_up)
    leaving, *early = [asyncio.create_task(lookups.get("a")) for _ in range(3)]
    await began.wait()
    valid.remove("a")
    late = [asyncio.create_task(lookups.get("a")) for _ in range(3)]
    leaving.cancel()
    assert await lookups.get("b") == "B"  # another key is not held up
    may_answer.set()

    assert await asyncio.gather(*early) == ["A", "A"]
    for each in late:
        with pytest.raises(Unauthenticated):
            await each
    assert reads == ["a", "b", "a"]
    valid.add("a")
    assert await lookups.get("a") == "A"
