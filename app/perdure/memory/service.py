"""A user's memory: what a run leaves in it, and what callers may do with it."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace

from perdure.db.database import Database
from perdure.db.paging import DEFAULT_LIMIT, checked_limit, counted_to, how_many_fit
from perdure.db.scope import Scope
from perdure.db.transaction import Transaction
from perdure.errors import Forbidden, InvalidRequest, NotFound, Unavailable
from perdure.ids import is_label
from perdure.memory import deletions
from perdure.memory import store as stored
from perdure.memory.deletions import Deletion
from perdure.memory.recall import as_section, recall
from perdure.memory.records import (
    KINDS,
    FactRequest,
    Forgotten,
    Memory,
    MemoryFilter,
    MemoryKind,
    MemoryStore,
    Whose,
    new_memory,
)
from perdure.memory.store import DatabaseStore
from perdure.records import Page
from perdure.runs import jobs
from perdure.runs.events import NewEvent
from perdure.runs.rows import RunRow
from perdure.spec.config import Config
from perdure.spec.memory import IN_DATABASE
from perdure.steps.hooks import Briefing
from perdure.tenants.principal import Principal
from perdure.tenants.store import ensure_tenant
from perdure.text import Json, excerpt, printable, text_of

log = logging.getLogger(__name__)

_RECALL_SECONDS = 10
_GOAL, _OUTCOME, _QUESTION, _ANSWER = 300, 500, 1000, 2000
"""The most characters of each."""


def own_store(config: Config) -> MemoryStore | None:
    backend = config.memory.backend
    return None if isinstance(backend, str) and backend in IN_DATABASE else config.parts.get(backend)


def store_of(database: Database, config: Config | None) -> MemoryStore:
    own = own_store(config) if config else None
    return DatabaseStore(database) if own is None else own


def user_of(run: RunRow, config: Config) -> str | None:
    """Whose memory the run has, if anyone's."""
    return run.user_id or config.memory.user_id if config.memory.remembers and not run.parent_id else None


async def recalled_for(database: Database, config: Config, run: RunRow) -> Briefing:
    """What the run is told of its user's earlier sessions."""
    if not (user_id := user_of(run, config)):
        return Briefing("", [])
    whose = MemoryFilter(tenant=run.tenant, user_id=user_id, app_id=run.app_id, except_session=run.session_id)
    try:
        async with asyncio.timeout(_RECALL_SECONDS):
            recalled = await recall(store_of(database, config), config.memory, whose, text_of(run.input))
    except Unavailable:
        raise
    except Exception as error:  # a store that is down must not take the agent with it
        log.warning("Run %s goes on without its user's memory, whose store raised %s", run.id, type(error).__name__)
        log.debug("The memory store raised", exc_info=True)
        return Briefing("", [NewEvent("memory.unavailable", database.now, {"error": type(error).__name__})])
    events = (
        [NewEvent("memory.recalled", database.now, {"memories": [memory.id for memory in recalled]})]
        if recalled
        else []
    )
    return Briefing(as_section(recalled), events)


async def remember_run(tx: Transaction, config: Config, run: RunRow, user_id: str, output: object) -> None:
    """In the transaction that completes it."""
    spec, question, answer = config.memory, text_of(run.input), text_of(output)
    texts: dict[MemoryKind, str] = {}
    if spec.task_summaries:
        texts["summary"] = f"Goal: {excerpt(question, _GOAL)}\nOutcome: {excerpt(answer, _OUTCOME)}"
    if spec.remember_exchange:
        texts["exchange"] = f"Q: {excerpt(question, _QUESTION)}\nA: {excerpt(answer, _ANSWER)}"
    origin: Json = {"user_id": user_id, "app_id": run.app_id, "session_id": run.session_id, "run_id": run.id}
    await keep(tx, config, run, [new_memory(run.tenant, k, text, at=tx.now, **origin) for k, text in texts.items()])
    if spec.auto_remember and question.strip():
        await jobs.enqueue(tx, run, "facts", {}, user_id=user_id)


async def keep(tx: Transaction, config: Config, run: RunRow, memories: Sequence[Memory]) -> None:
    """A store of the user's own can't join the transaction, so a job for each kind takes them there."""
    if not memories:
        return
    deleted = await deletions.deleted_during(tx, run.tenant, run.id)
    memories = [memory for memory in memories if not deleted.covers(run.tenant, memory)]
    await deletions.note_stated(tx, run.tenant, run.id, memories)
    if config.memory.backend in IN_DATABASE:
        await stored.add(tx, run.tenant, memories)
        return
    for kind in KINDS:
        if these := [memory.model_dump(mode="json") for memory in memories if memory.kind == kind]:
            await jobs.enqueue(tx, run, "store", {"memories": these}, user_id=these[0]["user_id"])


async def _call_off(tx: Transaction, where: MemoryFilter) -> None:
    """A job that has begun to write to the store stays, since its next attempt takes out what a dead worker wrote."""
    scope = Scope(where.tenant, where.user_id)
    if "fact" in where.kinds:
        await jobs.drop_open(tx, scope, where.app_id, "facts")

    def is_untried(job: Json) -> bool:
        return job["attempts"] == 0 and job["payload"]["memories"][0]["kind"] in where.kinds

    await jobs.drop_open(tx, scope, where.app_id, "store", is_untried)


class Memories:
    """With no config, it is the memory in the database."""

    def __init__(self, database: Database, config: Config | None = None) -> None:
        self._database, self._store = database, store_of(database, config)
        self._default_user = config.memory.user_id if config else None

    async def list(
        self,
        who: Principal,
        user_id: str | None = None,
        app_id: str | None = None,
        kind: MemoryKind | None = None,
        query: str | None = None,
        limit: int = DEFAULT_LIMIT,
        cursor: str | None = None,
    ) -> Page[Memory]:
        """Newest first; or, with a query, the most relevant first."""
        who.require("read")
        checked_limit(limit)
        if kind not in (None, *KINDS):
            raise InvalidRequest(f"kind: must be one of {', '.join(KINDS)}")
        names = [name for name in (user_id, app_id) if name is not None]
        if not all(isinstance(name, str) and is_label(name) for name in names) or not _reaches(who, user_id):
            return Page(data=[])
        where = _filter(who, user_id, app_id, kind)
        if query is None and isinstance(self._store, DatabaseStore):
            return await self._store.page(where, limit, cursor)
        if query is not None and where.user_id is None:
            raise InvalidRequest("user_id: is required for a search")
        start = counted_to(cursor)
        end = start + limit
        found = await (
            self._store.latest(where, end + 1) if query is None else self._store.search(where, query, end + 1)
        )
        end = start + how_many_fit(found[start:end])
        shown = [memory for memory in found[start:end] if where.matches(who.tenant, memory)]
        return Page(data=shown, next_cursor=str(end) if len(found) > end else None)

    async def add(self, who: Principal, fact: FactRequest) -> Memory:
        _require_change(who, fact.user_id)
        app_id, now = fact.app_id or "", self._database.now
        memory = new_memory(who.tenant, "fact", fact.text, user_id=fact.user_id, app_id=app_id, at=now)
        await self._database.transact(ensure_tenant, who.tenant)
        await self._store.add(who.tenant, [memory])
        return memory

    async def delete(self, who: Principal, id: str) -> None:
        """A fact takes along the summaries and exchanges that may repeat it."""
        who.require("run")
        where = replace(_filter(who, None, None, None), id=id)
        if not (is_label(id) and (found := await stored.every(self._store, where))):
            raise NotFound(f"There is no memory '{printable(id[:60])}'")
        whose = MemoryFilter(tenant=who.tenant, user_id=found[0].user_id, app_id=found[0].app_id or "")
        await self._delete_copies(whose, [id], [memory for memory in found if memory.kind == "fact"])
        await self._store.delete(where)

    async def forget(self, who: Principal, whose: Whose) -> Forgotten:
        """What is still on its way to the store is dropped first, so that none of it arrives afterwards."""
        _require_change(who, whose.user_id)
        where = _filter(who, whose.user_id, whose.app_id, whose.kind)
        facts = await stored.every(self._store, where) if whose.kind == "fact" else []
        copies = await self._delete_copies(where, where.kinds, facts)
        await self._database.transact(_call_off, where)
        return Forgotten(deleted=copies + await self._store.delete(where))

    async def _delete_copies(self, whose: MemoryFilter, names: Sequence[str], facts: Sequence[Memory]) -> int:
        """It comes before the deletion itself, so that a request that is cut off can be repeated."""
        deletion = Deletion.of(whose.tenant, names, facts)
        run_users = [str(whose.user_id), *([""] if whose.user_id == self._default_user else [])]
        stated = await self._database.transact(deletions.note_deleted, whose, run_users, deletion, facts)
        if not facts:
            return 0
        # A fact whose runs are not on record, as in the first release, still names its session.
        traced = set(stated.values())
        sessions = {fact.session_id for fact in facts if fact.session_id and fact.id not in traced}
        count = 0
        for note in await stored.every(self._store, replace(whose, kinds=("summary", "exchange"))):
            if note.run_id in stated or note.session_id in sessions or deletion.covers(whose.tenant, note):
                count += await self._store.delete(MemoryFilter(tenant=whose.tenant, user_id=note.user_id, id=note.id))
        return count


def _filter(who: Principal, user_id: str | None, app_id: str | None, kind: MemoryKind | None) -> MemoryFilter:
    kinds = (kind,) if kind else KINDS
    return MemoryFilter(tenant=who.tenant, user_id=who.user_id or user_id, app_id=app_id, kinds=kinds)


def _reaches(who: Principal, user_id: str | None) -> bool:
    return who.user_id is None or user_id in (None, who.user_id)


def _require_change(who: Principal, user_id: str) -> None:
    who.require("run")
    if not _reaches(who, user_id):
        raise Forbidden(f"'{who.name}' may change only its own user's memory")
