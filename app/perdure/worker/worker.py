"""Claims runs for its free slots and drives them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial

from perdure.background.supervisor import Duty, supervise
from perdure.db.epochs import Loss
from perdure.errors import NotFound, Unavailable
from perdure.log_context import context_for
from perdure.monitoring import redaction, tracing
from perdure.monitoring.workers import release_with
from perdure.runs import claims, transitions
from perdure.runs.claims import Wanted
from perdure.runs.commits import Commit, RunLost
from perdure.runs.recovery import take_back, take_over
from perdure.runs.rows import RunRow
from perdure.runs.transitions import queue_topic, worker_topic
from perdure.steps.binding import Incompatible, bind
from perdure.steps.claim import Claim
from perdure.steps.hooks import Services
from perdure.worker.claiming import Claimer, is_last_chance
from perdure.worker.event_log import EventLog
from perdure.worker.execution import execute, run_context
from perdure.worker.graphs import Graphs
from perdure.worker.isolation import for_each
from perdure.worker.lease import Lease
from perdure.worker.slot import RunKey, Slot
from perdure.worker.sweeps import sweeps

log = logging.getLogger(__name__)

_IDLE_AUDIT_SECONDS = 2.0
_HAND_BACK_SECONDS = 1.0
"""How long jobs have to hand themselves back when the worker stops."""
_LATE_WRITE_SECONDS = 3.0
"""After an outage, a tool's result has this long to be recorded before its run goes on without it."""
_CLOSING_SHARE, _MAX_CLOSING_SECONDS = 0.3, 3.0
"""This much of the drain time is kept for handing runs back and exiting."""


class Worker:
    def __init__(self, services: Services, queue: str, concurrency: int, only: tuple[str, str] | None = None) -> None:
        """With `only`, a tenant and a top-level run's id, it takes nothing but that run and its sub-agents."""
        self._services, self._database = services, services.database
        self._queue, self._concurrency, self._only = queue, concurrency, only
        self._graphs = Graphs(self._database)
        release = release_with(agent.definition.version for agent in services.catalog.agents.values())
        self._lease = Lease(self._database, None if only else queue, concurrency, release, self._on_lease_change)
        self.id = self._lease.worker_id
        self._slots: dict[RunKey, Slot] = {}
        self._reserved: list[tuple[str, str]] = []
        self._late_writes: dict[asyncio.Task[None], tuple[RunKey, float]] = {}
        self._claimer = Claimer(self._database, self.id, self._free_slots, self._running, self.start)
        self._wake, self._draining = asyncio.Event(), asyncio.Event()
        self._backlog = True
        self._audit_at = 0.0
        self._reported_loss: Loss | None = None
        self._last_chance: set[RunKey] = set()
        self._dropped: set[RunKey] = set()
        self._claiming = asyncio.Lock()
        self._loops: list[asyncio.Task[None]] = []
        self._background: list[asyncio.Task[None]] = []
        self._subscriptions = contextlib.ExitStack()
        has_logs = "logs" in services.config.model_fields_set
        self._event_log = EventLog(services, queue, only, self._running) if has_logs else None
        redaction.hide(spec.api_key.get_secret_value() for spec in services.config.providers.values() if spec.api_key)
        tracing.tracer()  # its imports are slow, so they are done before the lease begins

    @property
    def is_healthy(self) -> bool:
        return self._lease.term is not None and not any(loop.done() for loop in self._loops)

    @property
    def refused(self) -> dict[str, str]:
        """The agent versions that it has found it can't serve, each with what it lacks."""
        return self._lease.refused

    async def open(self, background: Sequence[Duty] = ()) -> None:
        """`background` is the features' work. It stops before the runs are drained."""
        await self._lease.acquire()
        subscribe = self._database.notifications.subscribe
        self._subscriptions.enter_context(subscribe(worker_topic(self.id), self._audit_now))
        self._subscriptions.enter_context(self._database.epochs.on_change.calling(self._on_epoch_change))
        self._report_loss()
        subscribe_below = self._database.notifications.subscribe_below
        self._subscriptions.enter_context(subscribe_below(queue_topic(self._queue), self._hear_of_work))
        # A run that was put aside may have needed only an MCP server that is now up.
        self._services.catalog.on_change.append(self.refused.clear)
        self._subscriptions.callback(self._services.catalog.on_change.remove, self.refused.clear)
        claiming = Duty("claiming runs", self._work, self._database.poll_seconds, queue_topic(self._queue), self._wake)
        duties = [claiming, *sweeps(self._database, self._lease, None if self._only else self._queue)]
        if self._event_log:
            duties.append(self._event_log.duty())
        self._loops = [asyncio.create_task(supervise(self._database, duties))]
        self._background = [asyncio.create_task(supervise(self._database, background))] if background else []

    @contextlib.contextmanager
    def reservation(self, tenant: str, run_id: str) -> Iterator[str | None]:
        """Keep a slot for a run about to be made, unless others are waiting. Yield this worker's id, or None."""
        if self._backlog or not self._free_slots() or self._only not in (None, (tenant, run_id)):
            yield None
            return
        self._reserved.append((tenant, run_id))
        try:
            yield self.id
        finally:
            self._reserved.remove((tenant, run_id))

    def start(self, run: RunRow) -> None:
        """Drive a run that the database says is ours. If we can't, the next audit hands it back."""
        if (term := self._lease.term) is None or self._draining.is_set():
            return
        slot = Slot(run, self._lease, term, self._draining)
        if slot.key in self._slots:  # the fence can't tell two executions of one attempt apart
            return
        if run.attempt > 1:
            for earlier in self._slots.values():
                if earlier.key[:2] == slot.key[:2]:
                    earlier.stop()
        self._slots[slot.key] = slot
        self._audit_at = min(self._audit_at, time.monotonic() + self._database.poll_seconds)
        if is_last_chance(run):
            self._last_chance.add(slot.key)
        context = context_for(run_context(run))
        slot.task = asyncio.create_task(self._drive(slot), context=context)
        slot.task.add_done_callback(lambda _: self._vacate(slot), context=context)

    def stop_claiming(self) -> None:
        """The drain begins: each run is handed back once its step in flight has finished."""
        if not self._draining.is_set():
            self._draining.set()
            seconds = self._database.settings.drain_seconds
            self._closing_seconds = min(seconds * _CLOSING_SHARE, _MAX_CLOSING_SECONDS)
            self._drain_ends = time.monotonic() + seconds - self._closing_seconds

    async def close(self) -> None:
        """Drain. What has not finished in time is cut off, and handed back with no crash held against it."""
        self.stop_claiming()
        for task in self._background:
            task.cancel()
            await asyncio.wait([task], timeout=_HAND_BACK_SECONDS)
        while (left := self._drain_ends - time.monotonic()) > 0 and (busy := self._busy()):
            await asyncio.wait(busy, timeout=min(left, 0.25))
        self._subscriptions.close()
        try:
            async with asyncio.timeout(max(0, self._drain_ends - time.monotonic()) + self._closing_seconds * 0.7):
                async with self._claiming:  # a claim that committed after the hand-back would look like a crash
                    await asyncio.gather(*self._cancel_all(), return_exceptions=True)
                await asyncio.gather(*self._cancel_all(), return_exceptions=True)  # the runs may have left late writes
                held = await claims.held_by(self._database, self.id)
                await asyncio.gather(*(self._database.transact(take_back, *key, crashed=False) for key in held))
                await self._lease.release()
            await self._finish_event_log()
        except (TimeoutError, Unavailable):
            log.warning("The database did not answer in time; other workers will take over when the lease ends")
        finally:
            self._cancel_all()
            self._lease.stop_renewing()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(0, self._drain_ends - time.monotonic()) + self._closing_seconds * 0.1):
                    await self._graphs.aclose()

    async def _finish_event_log(self) -> None:
        if self._event_log:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(0, self._drain_ends - time.monotonic()) + self._closing_seconds * 0.1):
                    await self._event_log.finish()

    def _cancel_all(self) -> list[asyncio.Task[None]]:
        tasks = [*self._loops, *(slot.task for slot in self._slots.values()), *self._late_writes]
        for task in tasks:
            task.cancel()
        return tasks

    def _busy(self) -> list[asyncio.Task[None]]:
        writes = [task for task, (_, until) in self._late_writes.items() if until > time.monotonic()]
        return [*(slot.task for slot in self._slots.values()), *writes]

    def _running(self) -> list[RunRow]:
        return [slot.run for slot in self._slots.values()]

    def _free_slots(self) -> int:
        if self._draining.is_set() or self._lease.term is None:
            return 0
        if any(is_last_chance(self._slots[key].run) for key in self._last_chance):
            return 0
        return max(0, self._concurrency - len(self._slots) - len(self._reserved))

    async def _work(self) -> float:
        tenant, root_id = self._only or (None, None)
        try:
            if time.monotonic() >= self._audit_at:
                await self._audit()
            wanted = Wanted(self._queue, tuple(self.refused), root_id)
            async with self._claiming:
                self._backlog = await self._claimer.fill(wanted, tenant, partial(self._must_look_again, wanted))
        except (Unavailable, NotFound):
            self._audit_at = 0  # a claim may have committed without our knowing
        return self._database.poll_seconds

    def _must_look_again(self, wanted: Wanted) -> bool:
        if due := time.monotonic() >= self._audit_at or len(self.refused) > len(wanted.refused_versions):
            self._wake.set()
        return due

    def _hear_of_work(self, tenant: str) -> None:
        self._claimer.turns.may_have_work(tenant)
        self._wake.set()

    def _audit_now(self) -> None:
        self._audit_at = 0
        self._wake.set()

    async def _audit(self) -> None:
        """Stop runs that were cancelled or taken over, and hand back any that we hold but are not driving."""
        before, reserved, term = dict(self._slots), set(self._reserved), self._lease.term
        self._audit_at = time.monotonic() + (self._database.poll_seconds * 0.9 if before else _IDLE_AUDIT_SECONDS)
        held = await claims.held_by(self._database, self.id)
        self._dropped &= held | before.keys()
        for key in before.keys() - held:
            before[key].stop()
        writing = {key for key, until in self._late_writes.values() if until > time.monotonic()}

        def is_idle(key: RunKey) -> bool:
            return key not in self._slots and key[:2] not in reserved and key[:2] not in self._reserved

        async def hand_back(key: RunKey) -> None:
            if is_idle(key):
                await self._database.transact(take_back, *key, crashed=key in self._dropped)

        # Without a lease, the writes still in hand have not had their turn yet.
        if term is not None and term == self._lease.term:
            idle = set(filter(is_idle, held - before.keys() - writing))
            left = await self._hand_back_together(idle - self._dropped)
            await for_each([*left, *idle & self._dropped], hand_back)

    async def _hand_back_together(self, keys: set[RunKey]) -> list[RunKey]:
        """After an outage these are all our runs, and we claim nothing until they are back. Return those left."""
        if len(keys) < 2:
            return list(keys)
        by_tenant: dict[str, list[tuple[str, int]]] = {}
        for tenant, run_id, attempt in keys:
            by_tenant.setdefault(tenant, []).append((run_id, attempt))
        return await self._database.transact(take_over, by_tenant, crashed=False)

    def _on_epoch_change(self) -> None:
        self._report_loss()
        self._on_lease_change()

    def _report_loss(self) -> None:
        """The process that noticed it may have been a command, whose output nobody keeps."""
        loss = self._database.epochs.current.loss
        if loss and loss != self._reported_loss and self._database.now - loss.noticed_at < timedelta(days=1):
            self._reported_loss = loss
            log.warning("Older runs will have their writes settled first: %s. See `perdure database status`", loss)

    def _on_lease_change(self) -> None:
        if lapsed := [slot for slot in self._slots.values() if slot.is_lapsed and not slot.task.cancelling()]:
            went_back = lapsed[0].run.epoch < self._lease.last_loss
            why = "The worker's database has gone back in time" if went_back else "The worker's lease lapsed"
            log.warning("%s, so it stops its %d runs", why, len(lapsed))
        for slot in lapsed:
            slot.stop()
        soon = time.monotonic() + _LATE_WRITE_SECONDS
        self._late_writes = {task: (key, max(until, soon)) for task, (key, until) in self._late_writes.items()}
        self._audit_now()

    async def _drive(self, slot: Slot) -> None:
        services, run = self._services, slot.run
        claim = Claim(run, self._database, services.tenants, slot)
        with contextlib.suppress(RunLost, NotFound):
            try:
                binding = await claim.persist(lambda: bind(run, services.versions, services.catalog))
            except Incompatible as lacking:
                if run.version not in self.refused:
                    log.warning("Run %s is left to other workers: it needs %s", run.id, lacking)
                self.refused[run.version] = str(lacking)
                await claim.transact(transitions.hand_back, Commit(run), run.checkpoint_id)
            else:
                await execute(services, self._graphs, claim, binding)

    def _vacate(self, slot: Slot) -> None:
        del self._slots[slot.key]
        self._last_chance.discard(slot.key)
        if self._event_log:
            self._event_log.note(slot.run)
        for work, until in slot.afterwards:
            task = asyncio.create_task(work())
            self._late_writes[task] = (slot.key, until)
            task.add_done_callback(self._late_write_done)
        if slot.is_lapsed:
            self._audit_now()
        elif self._backlog:
            self._wake.set()
        if not slot.task.cancelled() and (error := slot.task.exception()):
            self._dropped.add(slot.key)  # it counts as a crash, or the run would go round for ever
            log.error("Run %s was dropped, and will be handed back", slot.run.id, exc_info=error)

    def _late_write_done(self, task: asyncio.Task[None]) -> None:
        key, _ = self._late_writes.pop(task)
        self._audit_now()
        if not task.cancelled() and (error := task.exception()):
            log.error("A late result in run %s could not be recorded", key[1], exc_info=error)
