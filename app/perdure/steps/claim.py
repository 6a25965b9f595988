"""A worker's claim on one run, and its use of the database for as long as the claim holds."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from perdure.db.database import Database
from perdure.db.outages import despite_outage
from perdure.db.transaction import Transaction
from perdure.runs import rows
from perdure.runs.commits import RunLost
from perdure.runs.rows import RunRow
from perdure.tenants.cache import RECENT, TenantCache, TenantView

P = ParamSpec("P")
T = TypeVar("T")

LONGEST_PAUSE_IN_PLACE = 5.0
"""A longer wait parks the run, and frees its slot."""
_CONFIRMED_SECONDS = 0.5


class Slot(Protocol):
    """The worker's side of a claim."""

    draining: asyncio.Event

    def check(self) -> None:
        """Raise `RunLost` if the worker's lease has lapsed at any time since it took the run."""

    def adopt(self, work: Callable[[], Coroutine[Any, Any, None]], expected_seconds: float) -> None:
        """Do this after the worker has let go of the run. A draining worker waits about as long as expected."""


class Claim:
    def __init__(self, run: RunRow, database: Database, tenants: TenantCache, slot: Slot | None = None) -> None:
        """A job that works for an ended run has no slot."""
        self.run, self.database, self._tenants = run, database, tenants
        self._reading_tenant, self._confirming = asyncio.Lock(), asyncio.Lock()
        self._slot = slot
        self.draining = slot.draining if slot else asyncio.Event()
        self.check = slot.check if slot else lambda: None
        self.confirmed_at = time.monotonic()
        """When the database last showed that the claim holds, as each of the run's commits does."""

    async def confirm(self) -> bool:
        """`check`, before a call that has no intent. A busy worker may not have heard that the run was cancelled.

        Return whether it had to wait. Calls that run side by side share one read, and go on in their order.
        """
        recently = time.monotonic() - _CONFIRMED_SECONDS
        if waits := self._slot is not None and self.confirmed_at < recently:
            async with self._confirming:
                if self.confirmed_at < recently:
                    asked_at = time.monotonic()
                    stored = await self.read(rows.find, self.run.tenant, self.run.id)
                    if not (stored and stored.is_held_as(self.run)):
                        raise RunLost
                    self.confirmed_at = asked_at
        self.check()
        return waits

    def adopt(self, work: Callable[[], Coroutine[Any, Any, None]], expected_seconds: float) -> None:
        assert self._slot, "only a run's own worker calls tools"
        self._slot.adopt(work, expected_seconds)

    async def persist(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do something repeatable with the database, waiting out an outage for as long as the lease lasts."""
        return await despite_outage(work, self.check)

    async def read(
        self, read: Callable[Concatenate[Database, P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await despite_outage(lambda: read(self.database, *args, **kwargs), self.check)

    async def transact(
        self, change: Callable[Concatenate[Transaction, P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await despite_outage(lambda: self.database.transact(change, *args, **kwargs), self.check)

    async def tenant(self, max_age: float = RECENT) -> TenantView:
        """Calls that run side by side share one read. A thousand reads at once would take every connection."""
        asked_at, view = time.monotonic(), self._tenants.remembered(self.run.tenant)
        if view and view.age < max_age:
            self.check()
            return view
        async with self._reading_tenant:
            return await despite_outage(
                lambda: self._tenants.view(self.run.tenant, max_age + time.monotonic() - asked_at), self.check
            )

    async def pause(self, seconds: float) -> bool:
        """Wait in place if the wait is short. Return False if the run should park instead."""
        if seconds > LONGEST_PAUSE_IN_PLACE:
            return False
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.draining.wait(), seconds)
        return not self.draining.is_set()
