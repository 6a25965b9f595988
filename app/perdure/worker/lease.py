"""A worker's lease. It is renewed from a thread with its own loop and connection, where no tool can block it."""

import asyncio
import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import Float, bindparam, delete, select

from perdure.db.database import Database
from perdure.db.dialects import Upsert, database_time
from perdure.db.tables.workers import workers
from perdure.db.transaction import Transaction
from perdure.ids import new_id
from perdure.settings import Settings

log = logging.getLogger(__name__)

_RENEWALS_PER_LEASE = 4
_TRUSTED_SHARE = 0.9
"""We stop a little before the database would let others take over."""
_RENEW = Upsert(
    workers,
    lambda insert: (
        insert.values(lease_expires_at=database_time(bindparam("seconds", type_=Float)))
        .on_conflict_do_update(
            index_elements=["id"], set_={name: insert.excluded[name] for name in ("lease_expires_at", "refused")}
        )
        .returning(workers.c.lease_expires_at)
    ),
)
_WAS_RENEWED = select(workers.c.id).where(
    workers.c.id == bindparam("of_worker"), workers.c.lease_expires_at >= bindparam("until")
)


class Lease:
    def __init__(
        self, database: Database, queue: str | None, concurrency: int, release: str, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called on this loop when the lease lapses, and when it is gained."""
        self.worker_id = new_id("wrk")
        self.refused: dict[str, str] = {}
        """The agent versions that this worker can't serve, each with what it lacks."""
        self._database = database
        self._row = {
            "id": self.worker_id,
            "queue": queue,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "release": release,
            "concurrency": concurrency,
            "started_at": database.now,
            "seconds": float(database.settings.lease_seconds),
        }
        self._loop = asyncio.get_running_loop()
        self._on_change = on_change
        self._term = (0, 0.0)  # its number and its end, as one value, since two threads share it
        self._stop: Callable[[], object] = lambda: None
        self._stopping = False
        self._thread = threading.Thread(target=self._keep_in_thread, name="perdure-lease", daemon=True)

    @property
    def term(self) -> int | None:
        """None while lapsed. The number changes with each lapse, so that one can't pass unnoticed in a freeze."""
        number, ends = self._term
        return number if time.monotonic() < ends else None

    @property
    def last_loss(self) -> int:
        """A claim from before this epoch no longer holds."""
        return self._database.epochs.current.last_loss

    async def acquire(self) -> None:
        await self._renew(self._database)
        self._thread.start()

    def stop_renewing(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._term = (self._term[0], 0.0)
            with contextlib.suppress(RuntimeError):  # its loop has closed
                self._stop()

    async def release(self) -> None:
        self.stop_renewing()
        self._database.epochs.last_lease = self._database.epochs.last_step = None

        async def release_lease(tx: Transaction) -> None:
            await tx.execute(delete(workers).where(workers.c.id == self.worker_id))

        await self._database.transact(release_lease)

    async def _renew(self, database: Database) -> None:
        async def renew_lease(tx: Transaction) -> Any:
            return None if self._stopping else await tx.scalar(_RENEW, {**self._row, "refused": list(self.refused)})

        asked = time.monotonic()
        step = database.epochs.last_step
        until = await database.transact(renew_lease)
        was_lapsed = self.term is None
        if not self._stopping:
            database.epochs.last_lease = _WAS_RENEWED, {"of_worker": self.worker_id, "until": until}
            if database.epochs.last_step is step:  # the renewal is later, and the step's run may soon be deleted
                database.epochs.last_step = None
            self._term = (self._term[0] + was_lapsed, asked + database.settings.lease_seconds * _TRUSTED_SHARE)
            if was_lapsed:
                self._tell()

    def _tell(self) -> None:
        with contextlib.suppress(RuntimeError):  # the worker's loop has closed
            self._loop.call_soon_threadsafe(self._on_change)

    def _keep_in_thread(self) -> None:
        with contextlib.suppress(asyncio.CancelledError):
            asyncio.run(self._keep(self._database.settings))

    async def _keep(self, settings: Settings) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        self._stop = lambda: loop.call_soon_threadsafe(task.cancel)
        pause = settings.lease_seconds / _RENEWALS_PER_LEASE
        async with self._database.sibling() as database:
            while not self._stopping and not self._loop.is_closed():
                await asyncio.sleep(pause)
                try:
                    async with asyncio.timeout(max(settings.lease_seconds / 2, 1)):
                        await self._renew(database)
                    pause = settings.lease_seconds / _RENEWALS_PER_LEASE
                except Exception as error:
                    log.debug("The lease was not renewed: %r", error)
                    pause = min(0.25, pause)
                    if self.term is None:
                        self._tell()
