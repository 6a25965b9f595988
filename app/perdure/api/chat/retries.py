"""Finds the run that a client's automatic retry belongs to.

OpenAI's clients send a request again after a timeout or a lost connection, with no idempotency key. They do number
their tries. So a run's id begins with a hash of its request, and a later try looks for the newest such run.
"""

from collections.abc import Mapping
from datetime import timedelta

from sqlalchemy import bindparam

from perdure.db.database import Database
from perdure.db.scope import BOUND
from perdure.db.tables.runs import runs
from perdure.ids import new_id
from perdure.tenants.principal import Principal
from perdure.text import Json, digest

_COUNT = "x-stainless-retry-count"
_TIMEOUTS = ("x-stainless-read-timeout", "x-stainless-timeout")
_USUAL_TIMEOUT, _LONGEST_BACKOFF, _LONGEST_WINDOW = 600, 120, 7 * 86400
_NEWEST = (
    BOUND.select(runs, runs.c.id, runs.c.created_at)
    .where(runs.c.id > bindparam("after"), runs.c.id < bindparam("before"))
    .order_by(runs.c.id.desc())
    .limit(1)
)


async def run_id_for(database: Database, who: Principal, asked: Json, headers: Mapping[str, str]) -> str | None:
    """None for a client that doesn't number its tries."""
    if (tries := _whole(headers.get(_COUNT))) is None:
        return None
    prefix = f"run_{digest([who.tenant, who.name, who.user_id, asked])[:20]}"
    if tries and (found := await database.first(_NEWEST, _range(who, prefix))):
        timeout = next(filter(None, (_whole(headers.get(name)) for name in _TIMEOUTS)), _USUAL_TIMEOUT)
        window = min(tries * (timeout + _LONGEST_BACKOFF), _LONGEST_WINDOW)
        if database.now - found["created_at"] < timedelta(seconds=window):
            return str(found["id"])
    return prefix + new_id("").removeprefix("_")


def _range(who: Principal, prefix: str) -> Json:
    return {"of_tenant": who.tenant, "after": prefix, "before": f"{prefix}g"}  # what follows it is hexadecimal


def _whole(header: str | None) -> int | None:
    digits = (header or "").partition(".")[0]
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else None
