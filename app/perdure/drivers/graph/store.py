"""The LangGraph store of a run. All graphs of one tenant share its items, and no other tenant sees them."""

import operator
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any
from urllib.parse import unquote

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    get_text_at_path,
)
from sqlalchemy import ColumnElement, Select, true, tuple_

from perdure import threads
from perdure.db.dialects import Upsert
from perdure.db.scope import Scope
from perdure.db.tables.runs import runs
from perdure.db.tables.store import store_items as items
from perdure.db.terms import query_terms, relevance, terms_of
from perdure.db.transaction import Row, Transaction
from perdure.errors import InvalidRequest
from perdure.runs.commits import RunLost
from perdure.steps.claim import Claim
from perdure.text import Json, as_json, dumps, printable

MAX_NAME_BYTES = 1000
MAX_VALUE_CHARS = 1_000_000
_ROWS_AT_ONCE = 200
_OPERATORS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_PUT = Upsert(
    items,
    lambda new: new.on_conflict_do_update(
        index_elements=["tenant", "namespace", "key"],
        set_={name: new.excluded[name] for name in ("value", "terms", "user_id", "session_id", "updated_at")},
    ),
)


class Store(BaseStore):
    def __init__(self, claim: Claim, user_id: str, on_loop: Callable[..., Any]) -> None:
        """What the run writes is erased with `user_id`. `on_loop` serves sync nodes, which run in threads."""
        self._claim, self._user_id, self._on_loop = claim, user_id, on_loop
        self._scope = Scope(claim.run.tenant)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        results: list[Result] = self._on_loop(self.abatch(ops))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return [await self._do(op) for op in ops]

    async def _do(self, op: Op) -> Result:
        if isinstance(op, SearchOp | ListNamespacesOp):
            if min(op.limit, op.offset) < 0:
                raise InvalidRequest("store: `limit` and `offset` can't be negative")
            return await (self._search(op) if isinstance(op, SearchOp) else self._namespaces(op))
        if isinstance(op, GetOp):
            found = await self._all(self._scope.select(items).where(_is(op)))
            return Item(**_fields(found[0])) if found else None
        await self._claim.transact(self._write, op, None if op.value is None else await threads.call(_columns, op))
        return None

    async def _write(self, tx: Transaction, op: PutOp, columns: Json | None) -> None:
        run, scope = self._claim.run, self._scope
        # The lock keeps a run that an erasure has cancelled, or that another worker has taken, from writing.
        is_ours = (
            runs.c.id == run.id,
            runs.c.attempt == run.attempt,
            runs.c.epoch == run.epoch,
            runs.c.status == "running",
        )
        if not await tx.first(scope.select(runs, runs.c.id).where(*is_ours).with_for_update(read=True)):
            raise RunLost
        if columns is None:
            await tx.execute(scope.delete(items).where(_is(op)))
            return
        earlier = await tx.scalar(scope.select(items, items.c.user_id).where(_is(op))) or ""
        owner = earlier if earlier and (earlier in op.namespace or not self._user_id) else self._user_id
        name = {"tenant": run.tenant, "namespace": _path(op.namespace), "key": _checked(op.key)}
        written = {"user_id": owner, "session_id": run.session_id, "created_at": tx.now, "updated_at": tx.now}
        await tx.execute(_PUT, name | written | columns)

    async def _search(self, op: SearchOp) -> list[SearchItem]:
        """The best match comes first, and then the latest. Like a search by meaning, a query leaves no item out."""
        under = self._scope.select(items).where(_under(op.namespace_prefix))
        if not (op.filter or op.query):
            latest = under.order_by(items.c.updated_at.desc(), items.c.namespace.desc(), items.c.key.desc())
            return [SearchItem(**_fields(row)) for row in await self._all(latest.offset(op.offset).limit(op.limit))]
        found, documents, wanted = [], [], query_terms(op.query or "")
        async for row in self._each(under):
            if all(_matches(row["value"].get(name), value) for name, value in (op.filter or {}).items()):
                found.append((row["updated_at"], row["namespace"], row["key"]))
                documents.append(row["terms"].split() if wanted else [])
        ranked = sorted(zip(relevance(wanted, documents), found, strict=True), reverse=True)[op.offset :][: op.limit]
        results = []
        for start in range(0, len(ranked), _ROWS_AT_ONCE):
            scores = {(path, key): score for score, (_, path, key) in ranked[start : start + _ROWS_AT_ONCE]}
            chosen = await self._all(under.where(tuple_(items.c.namespace, items.c.key).in_(list(scores))))
            rows = {(row["namespace"], row["key"]): row for row in chosen}
            results += [
                SearchItem(**_fields(rows[name]), score=score / (1 + score) if op.query else None)
                for name, score in scores.items()
                if name in rows
            ]
        return results

    async def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions, query = op.match_conditions or (), self._scope.select(items, items.c.namespace).distinct()
        for prefix in (each.path for each in conditions if each.match_type == "prefix"):
            query = query.where(_under(prefix[: prefix.index("*")] if "*" in prefix else prefix))
        every = (_labels(row["namespace"]) for row in await self._all(query))
        found = {labels[: op.max_depth] for labels in every if all(_fits(labels, each) for each in conditions)}
        return sorted(found)[op.offset :][: op.limit]

    async def _each(self, query: Select[Any]) -> AsyncIterator[Row]:
        page = query = query.order_by(items.c.namespace, items.c.key).limit(_ROWS_AT_ONCE)
        while True:
            for row in (rows := await self._all(page)):
                yield row
            if len(rows) < _ROWS_AT_ONCE:
                return
            page = query.where(tuple_(items.c.namespace, items.c.key) > (rows[-1]["namespace"], rows[-1]["key"]))

    async def _all(self, query: Select[Any]) -> Sequence[Row]:
        return await self._claim.persist(lambda: self._claim.database.all(query))


def _columns(op: PutOp) -> Json:
    try:
        value = as_json(op.value)
    except ValueError as error:
        raise InvalidRequest(f"store: the value of {printable(op.key[:60])} {error}") from None
    if not isinstance(value, dict) or len(dumps(value)) > MAX_VALUE_CHARS:
        raise InvalidRequest(f"store: a value must be a dict of at most {MAX_VALUE_CHARS:,} characters as JSON")
    indexed = value if op.index is None else [get_text_at_path(value, path) for path in op.index or ()]
    return {"value": value, "terms": " ".join(terms_of(_words_in(indexed)))}


def _words_in(value: Any) -> str:
    if isinstance(value, dict | list):
        return " ".join(map(_words_in, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)


def _checked(name: str) -> str:
    if "\0" in name or len(name.encode()) > MAX_NAME_BYTES:
        raise InvalidRequest(f"store: a namespace or a key may have {MAX_NAME_BYTES:,} bytes, and no NUL")
    return name


def _path(namespace: Sequence[str]) -> str:
    """A dot inside a label is escaped, so that one label can't pass for two."""
    return _checked("".join(f"{str(label).replace('%', '%25').replace('.', '%2E')}." for label in namespace))


def _labels(path: str) -> tuple[str, ...]:
    return tuple(map(unquote, path.split(".")[:-1]))


def _is(op: GetOp | PutOp) -> ColumnElement[bool]:
    return (items.c.namespace == _path(op.namespace)) & (items.c.key == _checked(op.key))


def _under(prefix: Sequence[str]) -> ColumnElement[bool]:
    """This is a range, because SQLite's LIKE ignores case. A slash is the character after a dot."""
    path = _path(prefix)
    return (items.c.namespace >= path) & (items.c.namespace < f"{path[:-1]}/") if path else true()


def _fields(row: Row) -> Json:
    return {"namespace": _labels(row["namespace"])} | {n: row[n] for n in ("key", "value", "created_at", "updated_at")}


def _fits(labels: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    part = labels[:size] if condition.match_type == "prefix" else labels[len(labels) - size :]
    return len(labels) >= size and all(each in ("*", label) for each, label in zip(condition.path, part, strict=True))


def _matches(value: Any, wanted: Any) -> bool:
    if not isinstance(wanted, dict):
        return bool(value == (list(wanted) if isinstance(wanted, tuple) else wanted))
    if any(name.startswith("$") for name in wanted):
        return all(_compares(value, name, other) for name, other in wanted.items())
    return isinstance(value, dict) and all(_matches(value.get(name), inner) for name, inner in wanted.items())


def _compares(value: Any, name: str, other: Any) -> bool:
    if name in ("$eq", "$ne"):
        return bool(value == other) == (name == "$eq")
    if name not in _OPERATORS:
        raise InvalidRequest(f"store: a filter takes $eq, $ne, {', '.join(_OPERATORS)}, and not {printable(name)}")
    try:
        return bool(_OPERATORS[name](value, other))
    except TypeError:  # the item lacks the field, or holds another kind of value there
        return False
