"""Finds the run that a client's automatic retry belongs to.

OpenAI's clients send a request again after a timeout or a lost connection, with no idempotency key. They do number
their tries. So a run's id begins with a hash of its request, and a try looks for the newest such run.

A first try can be slower than its retry, as when the database stalls. So each try looks in the transaction that would
store its run, under a lock on the hash, and a first try also gives way to a retry that overtook it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import BigInteger, bindparam, func, select

from perdure.db.database import Database
from perdure.db.scope import BOUND
from perdure.db.tables.runs import runs
from perdure.db.transaction import Transaction
from perdure.ids import new_id
from perdure.tenants.principal import Principal
from perdure.text import Json, digest

_COUNT = "x-stainless-retry-count"
_TIMEOUTS = ("x-stainless-read-timeout", "x-stainless-timeout")
_USUAL_TIMEOUT, _LONGEST_BACKOFF, _LONGEST_WINDOW = 600, 120, 7 * 86400
_BY_RETRY = "r"
"""It ends the id of a run that a retry started."""
_LOCK = select(func.pg_advisory_xact_lock(bindparam("hash", type_=BigInteger)))
_NEWEST = (
    BOUND.select(runs, runs.c.id, runs.c.created_at)
    .where(runs.c.id > bindparam("after"), runs.c.id < bindparam("before"))
    .order_by(runs.c.id.desc())
    .limit(1)
)


@dataclass(frozen=True)
class NumberedTry:
    tenant: str
    request_hash: str
    is_retry: bool
    since: datetime
    """Another try of the same request can't have started a run before this."""
    needs_lock: bool
    """SQLite has one writer at a time anyway."""

    def new_run_id(self) -> str:
        return f"run_{self.request_hash}{new_id('').removeprefix('_')}{_BY_RETRY if self.is_retry else ''}"

    async def run_of_other_try(self, tx: Transaction) -> str | None:
        if self.needs_lock:
            await tx.execute(_LOCK, {"hash": int(self.request_hash[:15], 16)})
        prefix = f"run_{self.request_hash}"  # what follows it begins with a hexadecimal digit
        found = await tx.first(_NEWEST, {"of_tenant": self.tenant, "after": prefix, "before": f"{prefix}g"})
        if found and found["created_at"] > self.since and (self.is_retry or found["id"].endswith(_BY_RETRY)):
            return str(found["id"])
        return None


def numbered_try(
    database: Database, who: Principal, asked: Json, headers: Mapping[str, str], arrived_at: datetime
) -> NumberedTry | None:
    """None for a client that doesn't number its tries."""
    if (tries := _whole(headers.get(_COUNT))) is None:
        return None
    timeout = next(filter(None, (_whole(headers.get(name)) for name in _TIMEOUTS)), _USUAL_TIMEOUT)
    window = timedelta(seconds=min(tries * (timeout + _LONGEST_BACKOFF), _LONGEST_WINDOW))
    request_hash = digest([who.tenant, who.name, who.user_id, asked])[:20]
    return NumberedTry(who.tenant, request_hash, tries > 0, arrived_at - window, database.is_postgres)


def _whole(header: str | None) -> int | None:
    digits = (header or "").partition(".")[0]
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else None
