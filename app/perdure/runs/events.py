"""Stores the events of a run and its sub-agents. Ids come from a counter on the root, so they commit in order."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import bindparam, insert

from perdure.db.epochs import INTO_EPOCH
from perdure.db.paging import PagedQuery
from perdure.db.scope import BOUND
from perdure.db.tables.runs import events, runs
from perdure.db.transaction import Reader, Transaction
from perdure.records import Event
from perdure.runs.rows import THIS_RUN, RunRow
from perdure.text import Json

_RESERVE = (
    BOUND.update(runs)
    .where(THIS_RUN)
    .values(INTO_EPOCH | {"last_event_id": INTO_EPOCH["last_event_id"] + bindparam("count")})
    .returning(runs.c.last_event_id)
)
_INSERT = insert(events)
_OF_ROOT = BOUND.select(events, *events.c["id", "type", "at", "data"]).where(events.c.root_id == bindparam("of_run"))
_AFTER = PagedQuery(_OF_ROOT.where(events.c.id > bindparam("after")), [events.c.id])
_AFTER_WITHOUT_DELTAS = PagedQuery(
    _OF_ROOT.where(events.c.id > bindparam("after"), events.c.type != "model.delta"), [events.c.id]
)
_MODEL_EVENTS_BEFORE = (
    _OF_ROOT.where(events.c.type.startswith("model."), events.c.id < bindparam("before"))
    .order_by(events.c.id.desc())
    .limit(200)
)


class NewEvent(NamedTuple):
    type: str
    at: datetime
    data: Json

    def with_data(self, **more: object) -> "NewEvent":
        return self._replace(data=self.data | more)


def events_topic(tenant: str, root_id: str) -> str:
    return f"events/{tenant}/{root_id}"


def status_topic(tenant: str, root_id: str) -> str:
    """Unlike `events_topic`, this topic fires only when a run in the tree ends or starts to wait."""
    return f"status/{tenant}/{root_id}"


async def reserve(tx: Transaction, run: RunRow, count: int) -> int | None:
    """Lock the root and take ids from it. Return the last, or None if the run has been erased."""
    root = {"of_tenant": run.tenant, "of_run": run.root_id, "count": count}
    last: int | None = await tx.scalar(_RESERVE, root | tx.epoch.parameters)
    return last


async def insert_reserved(tx: Transaction, run: RunRow, new: Sequence[NewEvent], last_id: int) -> None:
    if not new:
        return
    origin = {}
    if run.parent_id:
        origin["_from"] = {
            "run_id": run.id,
            "agent": run.agent,
            "parents": run.ancestor_ids,
            "parent_step": run.parent_seq,
        }
    own = {"tenant": run.tenant, "root_id": run.root_id}
    rows = [
        own | {"id": event_id, "type": event.type, "at": event.at, "data": event.data | origin}
        for event_id, event in enumerate(new, last_id - len(new) + 1)
    ]
    await tx.execute(_INSERT, rows)
    tx.notify(events_topic(run.tenant, run.root_id))


async def insert_one_each(tx: Transaction, tenant: str, new: Mapping[tuple[str, int], NewEvent]) -> None:
    """Insert one event for each of many top-level runs, given their ids and the event ids reserved for them."""
    rows = [
        {"tenant": tenant, "root_id": root, "id": number, **event._asdict()} for (root, number), event in new.items()
    ]
    await tx.execute(_INSERT, rows)
    for root_id, _ in new:
        tx.notify(events_topic(tenant, root_id))


async def append(tx: Transaction, run: RunRow, new: Sequence[NewEvent]) -> None:
    if new and (last_id := await reserve(tx, run, len(new))):
        await insert_reserved(tx, run, new, last_id)


async def read(
    reader: Reader, run: RunRow, after: int, limit: int, *, with_deltas: bool = True
) -> tuple[list[Event], bool]:
    """Return events of the whole tree that the run is in, and whether more follow."""
    query = _AFTER if with_deltas else _AFTER_WITHOUT_DELTAS
    rows, has_more = await query.read(reader, limit, {"of_tenant": run.tenant, "of_run": run.root_id, "after": after})
    root = {"run_id": run.root_id, "agent": run.ancestors[0]["agent"] if run.ancestors else run.agent}
    return [Event(**row["data"].pop("_from", root), **row) for row in rows], has_more


async def unfinished_text(reader: Reader, run: RunRow) -> str:
    """Return the text that the model has streamed so far of its unfinished reply."""
    pieces: list[str] = []
    where = {"of_tenant": run.tenant, "of_run": run.root_id, "before": 2**31 - 1}
    while rows := await reader.all(_MODEL_EVENTS_BEFORE, where):
        for row in rows:
            if row["data"].get("_from", {}).get("run_id", run.root_id) != run.id:
                continue
            if row["type"] != "model.delta":
                return "".join(reversed(pieces))
            pieces.append(row["data"]["text"])
        where["before"] = rows[-1]["id"]
    return "".join(reversed(pieces))
