"""Memories in Perdure's own database: the default `MemoryStore`."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select

from perdure.db.database import Database
from perdure.db.dialects import Upsert
from perdure.db.paging import MAX_LIMIT, newest_first
from perdure.db.scope import Scope
from perdure.db.tables.memory import memories
from perdure.db.terms import query_terms, relevance, terms_of, tokens
from perdure.db.transaction import Row, Transaction
from perdure.db.words import best_matches
from perdure.memory.records import Memory, MemoryFilter, MemoryStore
from perdure.records import Page

_CANDIDATES = 500
_INDEXED_AT_ONCE = 100

_ADD = Upsert(
    memories,
    lambda insert: insert.on_conflict_do_update(
        index_elements=["tenant", "id"], set_={name: insert.excluded[name] for name in ("created_at", "session_id")}
    ),
)


class DatabaseStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, tenant: str, memories: Sequence[Memory]) -> None:
        await self._database.transact(add, tenant, memories)

    async def latest(self, where: MemoryFilter, limit: int) -> Sequence[Memory]:
        return (await self.page(where, limit, None)).data

    async def page(self, where: MemoryFilter, limit: int, cursor: str | None) -> Page[Memory]:
        rows, next_cursor = await newest_first(self._database, memories, _select(where), limit, cursor)
        return Page(data=[_as_memory(row) for row in rows], next_cursor=next_cursor)

    async def search(self, where: MemoryFilter, query: str, limit: int) -> Sequence[Memory]:
        if not (wanted := tokens(where.tenant, where.user_id or "", query_terms(query))):
            return []
        has_more = "summary" in where.kinds
        while has_more:
            has_more = await self._database.transact(_index_summaries, where, self._database.is_postgres)
        best = best_matches(memories, _select(where), wanted, postgres=self._database.is_postgres)
        rows = await self._database.all(best.order_by(memories.c.created_at.desc()).limit(_CANDIDATES))
        # The databases rank differently, so they only choose the candidates.
        scores = relevance(wanted, [row["terms"].split() for row in rows])
        ranked = sorted(zip(scores, rows, strict=True), key=lambda it: (it[0], it[1]["created_at"], it[1]["id"]))
        return [_as_memory(row) for _, row in ranked[::-1][:limit]]

    async def delete(self, where: MemoryFilter) -> int:
        return await self._database.transact(delete, where)


async def every(store: MemoryStore, where: MemoryFilter) -> list[Memory]:
    if isinstance(store, DatabaseStore):
        pages = [await store.page(where, MAX_LIMIT, None)]
        while cursor := pages[-1].next_cursor:
            pages.append(await store.page(where, MAX_LIMIT, cursor))
        return [memory for page in pages for memory in page.data]
    limit = 1000
    while len(found := await store.latest(where, limit)) == limit:  # a store of the user's own has no cursor
        limit *= 4
    return [memory for memory in found if where.matches(where.tenant, memory)]


async def add(tx: Transaction, tenant: str, new: Sequence[Memory]) -> None:
    rows = []
    for _, memory in sorted({memory.id: memory for memory in new}.items()):  # in order, so that writers can't deadlock
        terms = [] if memory.kind == "summary" else tokens(tenant, memory.user_id, terms_of(memory.text))
        rows.append(dict(memory) | {"tenant": tenant, "app_id": memory.app_id or "", "terms": " ".join(terms)})
    if rows:
        await tx.execute(_ADD, rows)


async def _index_summaries(tx: Transaction, where: MemoryFilter, is_postgres: bool) -> bool:
    """A run recalls summaries by age, so its commit doesn't index them. The first search that needs them does.

    This indexes one batch, and says whether there may be more.
    """
    unindexed = _select(where).where(memories.c.kind == "summary", memories.c.terms == "").order_by(memories.c.id)
    rows = await tx.all(unindexed.limit(_INDEXED_AT_ONCE))
    for row in rows:
        # The empty term marks one that has no words as indexed.
        terms = " ".join(tokens(where.tenant, row["user_id"], terms_of(row["text"]) or [""]))
        scope, this = Scope(where.tenant), memories.c.id == row["id"]
        if is_postgres:
            await tx.execute(scope.update(memories).where(this).values(terms=terms))
        else:  # this table's triggers index only a row that is inserted
            await tx.execute(scope.delete(memories).where(this))
            await tx.execute(_ADD, {**row, "terms": terms})
    return len(rows) == _INDEXED_AT_ONCE


async def delete(tx: Transaction, where: MemoryFilter) -> int:
    return await tx.execute(Scope(where.tenant, where.user_id).delete(memories).where(*_conditions(where)))


def _select(where: MemoryFilter) -> Select[Any]:
    return Scope(where.tenant, where.user_id).select(memories).where(*_conditions(where))


def _conditions(where: MemoryFilter) -> list[ColumnElement[bool]]:
    named = {"app_id": where.app_id, "id": where.id}
    conditions = [memories.c[name] == value for name, value in named.items() if value is not None]
    if where.except_session is not None:
        conditions.append((memories.c.kind == "fact") | (memories.c.session_id != where.except_session))
    return [*conditions, memories.c.kind.in_(where.kinds)]


def _as_memory(row: Row) -> Memory:
    return Memory.model_validate({**row, "app_id": row["app_id"] or None})
