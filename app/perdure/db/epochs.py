"""Notices that the database may have gone back in time, and records that as a new epoch.

A process inspects the database before it uses a connection, and each transaction checks that the inspection still
holds. So nothing commits on a promoted or restored database before its new epoch does.
"""

import logging
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import BigInteger, Executable, Float, bindparam, case, literal, select, update

from perdure.db import identity, marker
from perdure.db.callbacks import Callbacks
from perdure.db.clock import Clock
from perdure.db.dialects import Upsert, database_time
from perdure.db.identity import Server
from perdure.db.location import Location, SqliteFile
from perdure.db.tables.epochs import epochs
from perdure.db.tables.runs import runs
from perdure.db.transaction import Rerun, Row, Transaction
from perdure.errors import Conflict, Unavailable
from perdure.settings import Settings

log = logging.getLogger(__name__)

Cause = Literal["first", "synchronous_failover", "nothing_lost", "promotion", "restore", "missing_commit", "declared"]
CAUSES: dict[Cause, str] = {
    "first": "Perdure first used the database",
    "synchronous_failover": "a synchronous replica was promoted",
    "nothing_lost": "an operator said that nothing was lost",
    "promotion": "a replica was promoted, or a backup was recovered",
    "restore": "it was restored from a dump or a copy, or was moved or upgraded",
    "missing_commit": "it lacks a commit that it had acknowledged",
    "declared": "an operator said that it was restored",
}
_LOSSES = ("promotion", "restore", "missing_commit", "declared")

EVENT_GAP = 1_000_000
"""A run's event ids jump this far after a loss, past any id that a client may hold from the time that was lost."""
_WITNESS_SECONDS = 1.0
"""After a restart, claims wait this long for a worker that may remember a commit which the database lacks."""

LATEST = select(epochs).order_by(epochs.c.number.desc()).limit(1)
_BY_NUMBER = select(epochs).where(epochs.c.number == bindparam("of_epoch"))
_CHANGE = update(epochs).where(epochs.c.number == bindparam("of_epoch"))
_BEGIN = Upsert(epochs, lambda insert: insert.on_conflict_do_nothing().returning(epochs.c.number))
_NOW = select(database_time(literal(0, Float)))
_COUNT_INTENT = (
    update(epochs)
    .where(epochs.c.number == LATEST.with_only_columns(epochs.c.number).correlate(None).scalar_subquery())
    .values(intents=epochs.c.intents + 1)
    .returning(epochs.c.intents)
)

_IS_BEHIND = runs.c.epoch < bindparam("last_loss", type_=BigInteger)
INTO_EPOCH: dict[str, Any] = {
    "epoch": case((_IS_BEHIND, bindparam("last_loss", type_=BigInteger)), else_=runs.c.epoch),
    "last_event_id": runs.c.last_event_id + case((_IS_BEHIND, EVENT_GAP), else_=0),
}
"""These values carry a run across the latest loss. A parked run gets them with its next claim or event."""
_FENCE_RUNNING = update(runs).where(runs.c.worker_id.is_not(None)).values(INTO_EPOCH)

Proof = tuple[Executable, dict[str, Any]]
"""A query that finds a row for as long as the database has a certain commit."""


class WrongServer(Unavailable):
    """The server answers, but it can't be trusted with a commit. Every connection to it is dropped."""


@dataclass(frozen=True)
class Loss:
    """Commits from before this epoch may be missing."""

    number: int
    noticed_at: datetime
    cause: Cause
    resends_until: datetime
    """Until then, a request with an idempotency key may be for a run that was lost."""

    def __str__(self) -> str:
        noticed = f"{self.noticed_at:%Y-%m-%d %H:%M:%S} UTC"
        return f"the database may have gone back in time, because {CAUSES[self.cause]} (noticed at {noticed})"


@dataclass(frozen=True)
class Epoch:
    number: int = 0
    loss: Loss | None = None
    """The latest, which may be that of an earlier epoch."""
    server: Server | None = None
    condition: str = "true"
    """On Postgres, this SQL is true for as long as the epoch and the server are these."""
    claims_from: float = field(default=0, compare=False)
    """It is a reading of the monotonic clock."""

    @property
    def last_loss(self) -> int:
        return self.loss.number if self.loss else 0

    @property
    def parameters(self) -> dict[str, int]:
        """They go with `INTO_EPOCH`."""
        return {"last_loss": self.last_loss}


class Epochs:
    """What a process knows of its database's history. All its threads share one of these."""

    def __init__(self, location: Location, clock: Clock, settings: Settings) -> None:
        self.current = Epoch()
        self.is_watching = False
        """It is false until the schema is known to have the table."""
        self.on_change = Callbacks()
        self.last_lease: Proof | None = None
        self.last_step: Proof | None = None
        """A log is lost from its end, so a database that has a process's latest commits has the earlier ones."""
        self._location, self._clock, self._settings = location, clock, settings
        self._look_at = 0.0
        self._adopting = threading.Lock()

    async def inspect(self, tx: Transaction, known: Epoch) -> Epoch:
        """Return the database's epoch, after beginning a new one if that is needed. `adopt` it after the commit."""
        latest: Row | None = await tx.first(LATEST)
        server = await self._server(tx, known)
        asked, now = time.time(), await tx.scalar(_NOW)
        if server.server_start and not (known.server and known.server.server_start == server.server_start):
            self._clock.align(now, asked, time.time())  # another server has another clock
        if cause := await self._cause(tx, known, latest, server):
            latest = await _begin(tx, cause, latest, server, known.number)
        assert latest, "a database with no epoch has just been given one"
        changes: dict[str, Any] = {}
        if latest["server_start"] != server.server_start:
            changes |= {"server_start": server.server_start, "server_seen_at": now}
        if latest["is_synchronous"] != server.is_synchronous:
            changes["is_synchronous"] = server.is_synchronous
        if changes:
            await tx.execute(_CHANGE, {"of_epoch": latest["number"], **changes})
        return await self._as_epoch(tx, {**latest, **changes}, server, now)

    def adopt(self, found: Epoch, known: Epoch) -> Epoch:
        """Raises `Rerun` if another connection has found something else since this inspection began."""
        with self._adopting:
            if found == self.current:
                return self.current
            if self.current is not known:
                raise Rerun
            self.current = found
            if found.last_loss > known.number:
                self.last_lease = self.last_step = None
        if known.server:
            if found.number != known.number:
                log.info("The database at %s is now in epoch %d", self._location, found.number)
            self.on_change.call()
        return found

    async def has_ended_on_sqlite(self, tx: Transaction) -> bool:
        """Only an operator can begin an epoch under a process that has the file open, so one look a second will do."""
        if not (isinstance(self._location, SqliteFile) and tx.epoch.server) or time.monotonic() < self._look_at:
            return False
        [(latest,)] = await tx.driver.execute_fetchall("SELECT max(number) FROM perdure_epochs")
        self._look_at = time.monotonic() + 1 if latest == tx.epoch.number else 0
        return bool(latest != tx.epoch.number)

    async def declare_loss(self, tx: Transaction) -> None:
        """Take an operator's word that the database has gone back in time."""
        assert tx.epoch.server, "the database has been inspected"
        await _begin(tx, "declared", await tx.one(LATEST), tx.epoch.server, tx.epoch.number)

    async def lift(self, tx: Transaction, loss: Loss) -> None:
        """Take an operator's word that this loss was none."""
        assert tx.epoch.server, "the database has been inspected"
        if (latest := await tx.one(LATEST))["last_loss"] != loss.number:
            raise Conflict("The database has changed meanwhile. See `perdure database status`")
        await _begin(tx, "nothing_lost", latest, tx.epoch.server, tx.epoch.number)

    async def _server(self, tx: Transaction, known: Epoch) -> Server:
        if isinstance(self._location, SqliteFile):
            return identity.of_sqlite(self._location)
        if not (server := await identity.of_postgres(tx.driver)):
            raise WrongServer(f"The database at {self._location} is a standby, and Perdure needs the primary")
        if known.server and known.server.identity == server.identity and server.timeline < known.server.timeline:
            latest = await tx.first(LATEST)
            if latest and latest["timeline"] == server.timeline:  # otherwise it has only just been promoted
                raise WrongServer(
                    f"The database at {self._location} is a former primary: it is on timeline {server.timeline}, and "
                    f"this process has seen timeline {known.server.timeline}. If that is meant, restart the process"
                )
        return server

    async def _cause(self, tx: Transaction, known: Epoch, latest: Row | None, server: Server) -> Cause | None:
        if latest is None:
            return "restore" if known.server else "first"
        if latest["identity"] != server.identity or latest["intents"] < server.intents:
            return "restore"
        is_promoted = latest["timeline"] != server.timeline
        if is_promoted and not await self._was_synchronous(tx, latest, server):
            return "promotion"
        if not is_promoted and await _is_a_base_backup(tx, latest, server):
            return "restore"
        # A loss that is newer than this process's epoch already covers whatever the process misses.
        if latest["last_loss"] <= known.number and await self._misses_a_commit(tx, known, server):
            return "missing_commit"
        return "synchronous_failover" if is_promoted else None

    async def _was_synchronous(self, tx: Transaction, latest: Row, server: Server) -> bool:
        """The database can't prove that it was the standby which the primary waited for. That is the setting's part."""
        follows = latest["is_synchronous"] and server.timeline == latest["timeline"] + 1
        return self._settings.synchronous_failover and follows and await identity.was_standby(tx.driver)

    async def _misses_a_commit(self, tx: Transaction, known: Epoch, server: Server) -> bool:
        if not known.server:
            return False
        proofs: list[Proof | None] = [(_BY_NUMBER, {"of_epoch": known.number})]
        # A server that has not restarted has lost nothing. A row that is gone from it was deleted on purpose.
        if (known.server.identity, known.server.server_start) != (server.identity, server.server_start):
            proofs += [self.last_lease, self.last_step]
        return not all([await tx.first(*proof) for proof in proofs if proof])

    async def _as_epoch(self, tx: Transaction, row: Row, server: Server, now: datetime) -> Epoch:
        lost = await tx.first(_BY_NUMBER, {"of_epoch": row["last_loss"]}) if row["last_loss"] else None
        resends = timedelta(seconds=self._settings.resend_seconds)
        loss = Loss(lost["number"], lost["began_at"], lost["cause"], lost["began_at"] + resends) if lost else None
        if isinstance(self._location, SqliteFile):
            return Epoch(row["number"], loss, Server(server.identity))
        waited = max(0, (now - row["server_seen_at"]).total_seconds()) if row["server_seen_at"] else _WITNESS_SECONDS
        claims_from = time.monotonic() + _WITNESS_SECONDS - waited
        return Epoch(row["number"], loss, server, server.condition(row["number"]), claims_from)


async def _is_a_base_backup(tx: Transaction, latest: Row, server: Server) -> bool:
    """One that is started without a recovery keeps every id and the timeline, so it looks like a restart."""
    has_restarted = latest["server_start"] != server.server_start
    return has_restarted and await identity.began_from_a_backup(
        tx.driver, latest["server_seen_at"] or latest["began_at"]
    )


async def _begin(tx: Transaction, cause: Cause, latest: Row | None, server: Server, highest_known: int) -> Row:
    """The number comes from the clock, so that it differs from that of any epoch which was itself lost."""
    now, previous = await tx.scalar(_NOW), latest["number"] if latest else -1
    number = 0 if cause == "first" else max(previous + 1, highest_known + 1, int(now.timestamp() * 1000))
    last_loss = number if cause in _LOSSES else latest["last_loss"] if latest else 0
    if cause == "nothing_lost":  # it lifts the latest loss, and any earlier one still stands
        lifted = await tx.one(_BY_NUMBER, {"of_epoch": last_loss})
        before = await tx.first(_BY_NUMBER, {"of_epoch": lifted["previous"]})
        last_loss = before["last_loss"] if before else 0
    row = {
        "number": number,
        "previous": previous,
        "cause": cause,
        "began_at": now,
        "last_loss": last_loss,
        "identity": server.identity,
        "timeline": server.timeline,
        "server_start": server.server_start,
        "server_seen_at": now if cause == "synchronous_failover" else None,
        "is_synchronous": server.is_synchronous,
        "intents": max(server.intents, latest["intents"] if latest else 0),
    }
    if not await tx.first(_BEGIN, row):
        raise Rerun
    if cause in _LOSSES:
        # Attempt numbers will be handed out a second time, so the fence also compares the epoch.
        await tx.execute(_FENCE_RUNNING, {"last_loss": number})
        tx.after_commit.append(lambda: log.warning(_WENT_BACK, CAUSES[cause]))
    elif cause != "first":
        tx.after_commit.append(lambda: log.warning("The database has lost no commit: %s", CAUSES[cause]))
    return row


_WENT_BACK = (
    "The database may have gone back in time, because %s. Before a run from before now makes a write, its reconcile "
    "function or a person must say whether that write was already made. See `perdure database status`"
)


async def count_intent(tx: Transaction) -> None:
    """Call it with each sign of a write. An SQLite file that is copied back then falls behind its marker."""
    if isinstance(file := tx.location, SqliteFile) and (intents := await tx.scalar(_COUNT_INTENT)):
        tx.after_commit.append(lambda: marker.count_up_to(file, intents))
