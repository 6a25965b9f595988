"""Chooses what a worker takes next.

Tenants take turns. And a run that workers keep dying with is a suspect: the more often, the fewer other suspects
it runs beside, until the one that kills is alone and takes no others down with it.
"""

import math
import time
from collections.abc import Callable, Iterable

from perdure.db.database import Database
from perdure.db.transaction import Transaction
from perdure.runs import claims
from perdure.runs.claims import Wanted
from perdure.runs.recovery import MAX_CRASHES
from perdure.runs.rows import RunRow
from perdure.worker.tenant_turns import TenantTurns

_ROOM_FOR_SUSPECTS = 32
"""Two unrelated crashes in a row make suspects of many runs, and they should not have to queue for each other."""
_REST_FACTOR, _LONGEST_REST = 20, 5.0
"""A search through a tenant's runs that finds only refused ones is not repeated for this many times as long."""


def _suspicion(crashes: int) -> int:
    return 0 if crashes < 2 else 1 if crashes == 2 else _ROOM_FOR_SUSPECTS


def is_last_chance(run: RunRow) -> bool:
    """Its worker takes nothing new until it has finished a step, so that no newcomer's crash is held against it."""
    return run.crashes >= MAX_CRASHES - 1


class Claimer:
    def __init__(
        self,
        database: Database,
        worker_id: str,
        free_slots: Callable[[], int],
        running: Callable[[], Iterable[RunRow]],
        start: Callable[[RunRow], None],
    ) -> None:
        self._database, self._worker_id = database, worker_id
        self._free_slots, self._running, self._start = free_slots, running, start
        self.turns = TenantTurns(database)
        self._resting_until: dict[str, float] = {}

    async def fill(self, wanted: Wanted, only_tenant: str | None, interrupted: Callable[[], bool]) -> bool:
        """Claim until the slots are full or the queue is empty. Return whether runs may be left waiting for a slot.

        With a backlog of quick runs neither may ever happen, so it asks `interrupted` after each round.
        """
        now = time.monotonic()
        self._resting_until = {tenant: until for tenant, until in self._resting_until.items() if until > now}
        passed_over = set(self._resting_until)
        suspects_left: bool | None = None
        while free := self._free_slots():
            passed_before = len(passed_over)
            tenants = await self.turns.next(wanted, free + passed_before)
            if not (
                tenants := [t for t in ([only_tenant] if only_tenant and tenants else tenants) if t not in passed_over]
            ):
                return bool(suspects_left)
            if suspects_left is None:
                suspects_left = await self._claim_suspects(wanted)
            for place, tenant in enumerate(tenants):
                if not (share := math.ceil(self._free_slots() / (len(tenants) - place))):
                    break
                self.turns.take_turn(tenant)
                began = time.monotonic()
                if (claimed := await self._claim(wanted, tenant, share)) < share:
                    passed_over.add(tenant)
                else:
                    self.turns.may_have_work(tenant)
                if wanted.refused_versions and not claimed:
                    now = time.monotonic()
                    self._resting_until[tenant] = now + min((now - began) * _REST_FACTOR, _LONGEST_REST)
            if self.turns.gave_all and passed_over.issuperset(tenants):
                return suspects_left
            if len(passed_over) == passed_before and interrupted():
                break
        return True

    async def _claim_suspects(self, wanted: Wanted) -> bool:
        """Take as many as there is room for, in one commit. Return whether any had to be left."""
        waiting = await claims.suspects(self._database, wanted, _ROOM_FOR_SUSPECTS + 1)
        held = sum(_suspicion(run.crashes) for run in self._running()) if waiting else 0
        chosen = []
        # The less suspected go first, or they would all wait while one run has the room to itself.
        for suspect in sorted(waiting, key=lambda each: _suspicion(each["crashes"]))[: self._free_slots()]:
            if (held := held + _suspicion(suspect["crashes"])) > _ROOM_FOR_SUSPECTS:
                break
            chosen.append((suspect["tenant"], suspect["id"]))

        async def claim(tx: Transaction) -> list[RunRow]:
            worker = self._worker_id
            return [run for tenant, id in chosen for run in await claims.claim(tx, worker, wanted, tenant, 1, id)]

        for run in await self._database.transact(claim) if chosen else ():
            self._start(run)
        return len(chosen) < len(waiting)

    async def _claim(self, wanted: Wanted, tenant: str, limit: int) -> int:
        claimed = await self._database.transact(claims.claim, self._worker_id, wanted, tenant, limit)
        for run in sorted(claimed, key=lambda run: (run.priority, run.created_at)):
            self._start(run)
        return len(claimed)
