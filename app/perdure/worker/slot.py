"""One run's place in a worker."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from perdure.runs.commits import RunLost
from perdure.runs.rows import RunRow
from perdure.worker.lease import Lease

RunKey = tuple[str, str, int]
"""Tenant, run id and attempt."""

_GRACE_SECONDS = 1.0


class Slot:
    task: asyncio.Task[None]

    def __init__(self, run: RunRow, lease: Lease, term: int, draining: asyncio.Event) -> None:
        self.run = run
        self.key: RunKey = (run.tenant, run.id, run.attempt)
        self.draining = draining
        self.afterwards: list[tuple[Callable[[], Coroutine[Any, Any, None]], float]] = []
        """Writes still under way, each with the time by which it should be over."""
        self._lease, self._term = lease, term

    @property
    def is_lapsed(self) -> bool:
        return self._lease.term != self._term or self.run.epoch < self._lease.last_loss

    def check(self) -> None:
        if self.is_lapsed:
            raise RunLost

    def adopt(self, work: Callable[[], Coroutine[Any, Any, None]], expected_seconds: float) -> None:
        self.afterwards.append((work, time.monotonic() + max(0, expected_seconds) + _GRACE_SECONDS))

    def stop(self) -> None:
        if not self.task.cancelling():
            self.task.cancel()
