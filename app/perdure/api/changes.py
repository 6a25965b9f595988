"""Tells open pages which kinds of things have changed, so that they read a list again only when it may differ.

Each kind has a *mark*, which is a hash of a summary of its latest rows. The marks are read from the tables, so a run's
commits do nothing for them, and they work across processes without LISTEN. One statement reads them all, and everyone
who follows the same tenant and user in this process shares it. A signed-in user also reaches other users' approvals,
and those take a statement of their own.
"""

import asyncio
import contextlib
import functools
import hashlib
import logging
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Integer, Select, Text, bindparam, cast, func, literal, select, text, union_all

from perdure.db.database import Database
from perdure.db.scope import BOUND, Scope
from perdure.db.tables import agent_settings, approvers, audit, batches, catalog, improvements, jobs, memory, usage
from perdure.db.tables.epochs import epochs
from perdure.db.tables.runs import approvals, runs
from perdure.db.tables.tenants import keys
from perdure.errors import Unavailable
from perdure.runs import inbox
from perdure.runs.watching import Watch, Watcher
from perdure.tenants.principal import Principal

log = logging.getLogger(__name__)

Marks = dict[str, str]
_Audience = tuple[Scope, frozenset[str] | None]
"""Callers who get the same marks. A signed-in user's roles decide which approvals they reach."""

_LATEST = 1000
_COUNTED = 10_000
_POLLS_BETWEEN_READS = 2
_REST_FACTOR, _LONGEST_REST_SECONDS = 10, 5
_ONLY_FOR_ADMINS = frozenset({"keys"})


def _latest(scope: Scope, *columns: Any, most: int = _LATEST) -> Select[Any]:
    """The summary covers many rows, because a row that commits late can be older than the newest."""
    table = columns[0].table
    newest = scope.select(table, table.c.created_at, *columns).order_by(table.c.created_at.desc())
    return newest.limit(most)


def _sources(scope: Scope) -> Iterator[tuple[str, Select[Any]]]:
    """Yield each kind with the rows that its mark summarises. Every query must be bounded and use an index."""
    tenant = Scope(scope.tenant)
    top_level: ColumnElement[bool] = runs.c.parent_id.is_(None)
    if scope.user_id is not None:
        top_level &= text("perdure_runs.user_id <> ''")  # the index of a user's runs is used only with this
    # Whatever happens to an approval is in the audit trail.
    yield "approvals audit", _latest(scope, audit.audit.c.erased_at)
    for condition in (approvals.c.status == "pending", approvals.c.indexed_as != approvals.c.status):
        yield "approvals", scope.select(approvals, approvals.c.tenant).where(condition).limit(_COUNTED)
    indexed = func.length(runs.c.indexed_as, type_=Integer).label("indexed")
    yield "runs", _latest(scope, runs.c.attempt, runs.c.finished_at, runs.c.rolled_back_by, indexed).where(top_level)
    for status in ("queued", "running", "waiting", "failed"):
        yield "runs", scope.select(runs, runs.c.created_at).where(top_level, runs.c.status == status).limit(_COUNTED)
    batch, job = batches.batches, jobs.jobs
    skipped = func.length(cast(batch.c.skipped_for, Text), type_=Integer).label("skipped")
    with_job = (job.c.tenant == batch.c.tenant) & (job.c.id == batch.c.job_id)
    yield "batches", _latest(scope, batch.c.done, skipped, job.c.finished_at).outerjoin(job, with_job)
    yield "memories", _latest(scope, memory.memories.c.tenant, most=_COUNTED)
    yield "keys", _latest(scope, keys.c.revoked_at, keys.c.expires_at, most=_COUNTED)
    people = approvers.approvers
    yield "approvers", scope.select(people, people.c.updated_at).limit(_COUNTED)
    is_away = people.c.away_until > bindparam("now")  # an absence ends without a write
    yield "approvers", scope.select(people, people.c.away_until).where(is_away).limit(_COUNTED)
    yield "plugins", tenant.select(catalog.disabled_capabilities, catalog.disabled_capabilities.c.disabled_at)
    yield "plugins", tenant.select(catalog.tenant_skills, catalog.tenant_skills.c.updated_at)
    yield "database", select(epochs.c.began_at).limit(_COUNTED)
    yield "usage", scope.select(usage.charges, usage.charges.c.calls).limit(_COUNTED)
    recent = usage.days.c.day >= bindparam("yesterday")
    yield "usage", scope.select(usage.days, usage.days.c.calls).where(recent).limit(_COUNTED)
    if scope.user_id is None:
        signals, settings = improvements.improvements, agent_settings.agent_settings
        yield "improvements", _latest(scope, signals.c.occurrences, signals.c.decided_at, most=_COUNTED)
        yield "settings", scope.select(settings, settings.c.updated_at).where(settings.c.replaced_at.is_(None))


def _summary(rows: Select[Any]) -> Select[Any]:
    source = rows.subquery()
    summary: ColumnElement[str] = cast(func.count(), Text)
    for column in source.c:
        figures: Sequence[Any] = [func.count(column), func.min(column), func.max(column)]
        for figure in [func.sum(column)] if isinstance(column.type, Integer) else figures:
            summary = summary + " " + func.coalesce(cast(figure, Text), "")
    return select(summary.label("summary")).select_from(source)


@functools.cache
def _statement(of_one_user: bool) -> Select[Any]:
    scope = Scope(BOUND.tenant, bindparam("of_user") if of_one_user else None)  # type: ignore[arg-type]
    parts = [
        _summary(rows).add_columns(literal(kinds, Text).label("kinds"), literal(place, Integer).label("place"))
        for place, (kinds, rows) in enumerate(_sources(scope))
    ]
    together = union_all(*parts).subquery()
    return select(together.c.kinds, together.c.summary).order_by(together.c.place)


async def read_marks(database: Database, who: Principal) -> Marks:
    scope, now = who.scope, database.now
    parameters = {"of_tenant": scope.tenant, "now": now, "yesterday": (now - timedelta(days=1)).date()}
    of_user = {} if scope.user_id is None else {"of_user": scope.user_id}
    summaries: dict[str, str] = {}
    for row in await database.all(_statement(bool(of_user)), parameters | of_user):
        for kind in row["kinds"].split():
            summaries[kind] = f"{summaries.get(kind, '')}{row['summary']}\n"
    if who.is_signed_in_user:
        entries = Scope(who.tenant).select(audit.audit, audit.audit.c.created_at)
        in_reach = audit.audit.c.approval_id.in_(await inbox.pending_in_reach(database, who))
        summaries["approvals"] += await database.scalar(_summary(entries.where(in_reach)))
    return {kind: hashlib.blake2b(each.encode(), digest_size=8).hexdigest() for kind, each in summaries.items()}


def visible_to(who: Principal, marks: Marks) -> Marks:
    return {kind: mark for kind, mark in marks.items() if kind not in _ONLY_FOR_ADMINS or who.may("manage")}


@dataclass
class _Followed:
    watches: set[Watch] = field(default_factory=set)
    marks: Marks | None = None
    polling: asyncio.Task[None] | None = None


class Changes:
    def __init__(self, database: Database, watcher: Watcher) -> None:
        self._database, self._watcher = database, watcher
        self._followed: dict[_Audience, _Followed] = {}

    async def follow(self, who: Principal) -> AsyncGenerator[Marks]:
        """Yield the marks, and again whenever one differs. This stops when the server does, or a read fails."""
        sent = None
        with self._watch(who) as (followed, watch):
            while followed.polling and not followed.polling.done():
                if followed.marks and (marks := visible_to(who, followed.marks)) != sent:
                    yield (sent := marks)
                await watch.changed()

    @contextlib.contextmanager
    def _watch(self, who: Principal) -> Iterator[tuple[_Followed, Watch]]:
        audience = (who.scope, who.roles if who.is_signed_in_user else None)
        followed, watch = self._followed.setdefault(audience, _Followed()), Watch()
        if not followed.polling or followed.polling.done():
            followed.marks = None
            followed.polling = asyncio.create_task(self._poll(who, followed))
            followed.polling.add_done_callback(lambda _: _wake(followed))
        followed.watches.add(watch)
        try:
            yield followed, watch
        finally:
            followed.watches.remove(watch)
            if not followed.watches:
                followed.polling.cancel()
                del self._followed[audience]

    async def _poll(self, who: Principal, followed: _Followed) -> None:
        """A failure ends the streams, so that their pages say that they are out of date."""
        try:
            while not self._watcher.closing:
                began = time.monotonic()
                if (marks := await read_marks(self._database, who)) != followed.marks:
                    followed.marks = marks
                    _wake(followed)
                rest = min((time.monotonic() - began) * _REST_FACTOR, _LONGEST_REST_SECONDS)  # spares a slow database
                await asyncio.sleep(max(self._database.settings.poll_seconds * _POLLS_BETWEEN_READS, rest))
        except Unavailable:
            pass
        except Exception:
            log.exception("The changes of a tenant could not be read")


def _wake(followed: _Followed) -> None:
    for watch in followed.watches:
        watch.wake()
