"""Says which tenants a worker should claim from next, in turn.

A search for them reads past each tenant that has queued runs and can start none, such as a suspended one. When there
are many of those, searches are spaced out. In between, the worker tries the tenants that it found or has heard of.
"""

import time

from perdure.db.database import Database
from perdure.runs import claims
from perdure.runs.claims import Wanted

MANY_BLOCKED = 200
_MOST_REMEMBERED = 1000
_PAUSE_FOR_EACH_BLOCKED, _LONGEST_PAUSE = 0.0002, 2.0


class TenantTurns:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.gave_all = True
        """The last call of `next` left no tenant out."""
        self._last = ""
        self._many_blocked = False
        self._search_at = 0.0
        self._likely: set[str] = set()
        self._unreached: set[str] | None = None
        """If the last search stopped at its limit, those of its tenants that have not had their turn."""

    async def next(self, wanted: Wanted, limit: int) -> list[str]:
        found = [] if self._many_blocked else await self._search(wanted, limit)
        if self._many_blocked:
            if time.monotonic() >= self._search_at or self._unreached == set():
                await self._search_ahead(wanted)
            found = sorted(self._likely, key=self._turn)[:limit]
        self.gave_all = len(found) < limit
        return found

    def take_turn(self, tenant: str) -> None:
        """Call it before the claim, so that news which arrives during the claim is kept."""
        self._last = tenant
        self._likely.discard(tenant)
        if self._unreached:
            self._unreached.discard(tenant)

    def may_have_work(self, tenant: str) -> None:
        if self._many_blocked:
            self._likely.add(tenant)

    def _turn(self, tenant: str) -> tuple[bool, str]:
        return tenant <= self._last, tenant

    async def _search(self, wanted: Wanted, limit: int) -> list[str]:
        """While all of them fit under the limit, one query from the start does, and the turn is found here."""
        found = await claims.tenants_with_work(self._database, wanted, "" if self.gave_all else self._last, limit)
        if self.gave_all and len(found.tenants) == limit and found.blocked < MANY_BLOCKED:
            found = await claims.tenants_with_work(self._database, wanted, self._last, limit)
        self._many_blocked, self._search_at = found.blocked >= MANY_BLOCKED, 0
        return sorted(found.tenants, key=self._turn)

    async def _search_ahead(self, wanted: Wanted) -> None:
        self._likely = set()
        found = await claims.tenants_with_work(self._database, wanted, self._last, _MOST_REMEMBERED)
        self._likely.update(found.tenants)
        self._unreached = set(found.tenants) if len(found.tenants) == _MOST_REMEMBERED else None
        self._many_blocked = found.blocked >= MANY_BLOCKED
        # Where no news comes from other processes, only a search finds their runs.
        longest = _LONGEST_PAUSE if self._database.notifications.crosses_processes else self._database.poll_seconds
        self._search_at = time.monotonic() + min(found.blocked * _PAUSE_FOR_EACH_BLOCKED, longest)
