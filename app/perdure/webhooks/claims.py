"""Takes deliveries from the outbox under a lease, and records what came of them."""

import random
from datetime import datetime, timedelta

from sqlalchemy import Text, bindparam, column, delete, select, text, tuple_

from perdure.db.columns import Timestamp
from perdure.db.scope import BOUND
from perdure.db.tables.webhooks import deliveries
from perdure.db.transaction import Reader, Transaction
from perdure.text import Json
from perdure.webhooks.log import Outcome

RETRY_SECONDS = (2, 5, 15, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 10 * 3600, 24 * 3600)
KEPT = timedelta(days=30)
PRUNED_AT_ONCE = 1000
_LOGGED_ATTEMPTS = 50

_WAITING = "FROM perdure_deliveries AS d WHERE d.queue = :queue AND d.due_at IS NOT NULL"
# It hops from lane to lane along the index, so a dead receiver's backlog costs nothing to pass.
_LANES = text(
    f"""WITH RECURSIVE lanes(lane) AS (
        SELECT min(d.lane) {_WAITING}
        UNION ALL
        SELECT (SELECT min(d.lane) {_WAITING} AND d.lane > lanes.lane) FROM lanes WHERE lanes.lane IS NOT NULL
    )
    SELECT lane, (SELECT min(d.due_at) {_WAITING} AND d.lane = lanes.lane) AS due_at
    FROM lanes WHERE lane IS NOT NULL"""
).columns(column("lane", Text), column("due_at", Timestamp))
_NEXT = (
    BOUND.select(deliveries)
    .where(
        deliveries.c.queue == bindparam("of_queue"),
        deliveries.c.lane == bindparam("of_lane"),
        deliveries.c.due_at <= bindparam("now"),
    )
    .order_by(deliveries.c.due_at)
    .limit(1)
    .with_for_update(skip_locked=True)
)
_FENCED = BOUND.update(deliveries).where(
    deliveries.c.id == bindparam("of_delivery"), deliveries.c.claims == bindparam("of_claim")
)


async def lanes(reader: Reader, queue: str) -> dict[str, datetime]:
    """When each lane that has anything pending is next due."""
    return {row["lane"]: row["due_at"] for row in await reader.all(_LANES, {"queue": queue})}


def hook_of(lane: str) -> str:
    return lane.partition("/")[0]


async def claim(tx: Transaction, queue: str, lane: str, lease_seconds: float) -> Json | None:
    where = {"of_tenant": lane.partition("/")[2], "of_queue": queue, "of_lane": lane, "now": tx.now}
    if not (row := await tx.first(_NEXT, where)):
        return None
    held = {"claims": row["claims"] + 1, "due_at": tx.now + timedelta(seconds=lease_seconds)}
    await tx.execute(_FENCED, _fence(row) | held)
    return row | held


async def extend(tx: Transaction, delivery: Json, lease_seconds: float) -> None:
    await tx.execute(_FENCED, _fence(delivery) | {"due_at": tx.now + timedelta(seconds=lease_seconds)})


async def record(tx: Transaction, delivery: Json, outcome: Outcome) -> str:
    """Return the delivery's status. Nothing changes if another worker has taken it since."""
    attempt = {"at": tx.now.isoformat(), "status_code": outcome.status_code, "error": outcome.error}
    changes = {"attempts": [*delivery["attempts"], attempt][-_LOGGED_ATTEMPTS:], "claims": delivery["claims"] + 1}
    failures = delivery["failures"]
    if outcome.error and not outcome.is_final and failures < len(RETRY_SECONDS):
        pause = timedelta(seconds=RETRY_SECONDS[failures] * random.uniform(0.8, 1))
        changes |= {"status": "pending", "due_at": tx.now + pause, "failures": failures + 1}
    else:
        changes |= {"status": "failed" if outcome.error else "delivered", "due_at": None, "finished_at": tx.now}
    await tx.execute(_FENCED, _fence(delivery) | changes)
    return str(changes["status"])


async def prune(tx: Transaction) -> int:
    key = deliveries.c["tenant", "id"]
    old = select(*key).where(deliveries.c.finished_at < tx.now - KEPT).limit(PRUNED_AT_ONCE)
    return await tx.execute(delete(deliveries).where(tuple_(*key).in_(old.with_for_update(skip_locked=True))))


def _fence(delivery: Json) -> Json:
    return {"of_tenant": delivery["tenant"], "of_delivery": delivery["id"], "of_claim": delivery["claims"]}
