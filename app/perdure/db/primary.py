"""Finds the primary among the hosts of a database URL, and follows it when it moves."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from perdure.db.callbacks import Callbacks
from perdure.db.identity import TIMELINE, is_not_offered
from perdure.db.location import Address, PostgresServer
from perdure.errors import Unavailable

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_ANSWER_SECONDS = 2.0
_SLOW_HOST_SECONDS = 1.0
"""At the start, a host that takes writes is chosen if the others have not answered after this long."""
_TAKES_WRITES = "SELECT NOT pg_is_in_recovery() AND current_setting('transaction_read_only') = 'off'"


class Primary:
    """All the threads of a process share one of these, and so do both drivers.

    The drivers would try the hosts in turn. They would wait out each dead one, and stay with a former primary for as
    long as it answered. So every host is asked all the time, and the one with the highest timeline wins.
    """

    def __init__(self, location: PostgresServer, connect: Callable[[PostgresServer], Awaitable[Any]]) -> None:
        self.location, self._connect = location, connect
        self.on_change = Callbacks()
        self._address: Address | None = None
        self._timelines: dict[Address, int] = {}
        """Only the hosts that take writes have one."""
        self._problems: dict[Address, Exception] = {}
        self._answered = asyncio.Event()
        self._watching: list[asyncio.Task[None]] = []

    @property
    def server(self) -> PostgresServer:
        return self.location.at(self._address) if self._address else self.location

    async def find(self, is_passing: Callable[[Exception], object]) -> None:
        """Start to watch the hosts, if there are several. Call `close` afterwards, even if this fails."""
        if not (addresses := self.location.addresses):
            return
        self._watching = [asyncio.create_task(self._watch(address)) for address in addresses]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as waiting:
                while len(self._timelines | self._problems) < len(addresses):
                    if self._timelines and waiting.when() is None:
                        waiting.reschedule(asyncio.get_running_loop().time() + _SLOW_HOST_SECONDS)
                    self._answered.clear()
                    await self._answered.wait()
        if not self._address:
            if lasting := [error for error in self._problems.values() if not is_passing(error)]:
                raise lasting[0]
            said = "; ".join(f"{host}: {str(error) or 'it did not answer'}" for host, error in self._problems.items())
            raise Unavailable(f"No host of the database at {self.location} takes writes ({said})")

    async def close(self) -> None:
        for task in self._watching:
            task.cancel()
        await asyncio.gather(*self._watching, return_exceptions=True)

    async def _watch(self, address: Address) -> None:
        while True:
            try:
                await self._poll(address)
            except Exception as error:
                self._note(address, error)
            await asyncio.sleep(_POLL_SECONDS)

    async def _poll(self, address: Address) -> None:
        plain = replace(self.location, parameters=self.location.parameters.without_search_path())
        connection = await self._connect(plain.at(address))
        try:
            while True:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    if not await connection.fetchval(_TAKES_WRITES):
                        self._note(address, Unavailable("it is read-only"))
                    elif address not in self._timelines:
                        self._note(address, await _timeline(connection))
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            connection.terminate()

    def _note(self, address: Address, found: int | Exception) -> None:
        if isinstance(found, int):
            self._timelines[address] = found
        else:
            self._timelines.pop(address, None)
            self._problems[address] = found
        self._answered.set()
        if self._timelines:
            best = max(self._timelines, key=lambda each: (self._timelines[each], each == self._address))
            before, self._address = self._address, best
            if before not in (None, best):
                log.warning("The database's primary is now %s, in place of %s", best, before)
                self.on_change.call()


async def _timeline(connection: Any) -> int:
    try:
        return int(await connection.fetchval(TIMELINE))
    except Exception as error:
        if not is_not_offered(error):
            raise
        return 0
