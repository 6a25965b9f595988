"""Stores a new run with one grouped statement if it can, and otherwise with the whole transaction."""

import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from perdure.db.database import Database
from perdure.errors import Unavailable
from perdure.runs.group_commit import GroupCommit
from perdure.runs.rows import RunRow
from perdure.runs.submitting import Submission, plain_start, submit
from perdure.runs.versions import Versions
from perdure.spec.definition import Definition
from perdure.tenants.cache import TenantCache, TenantView
from perdure.tenants.limits import get_limits
from perdure.tools.catalog import LoadedAgent

Draft = Callable[..., Submission]
"""A submission that lacks only what depends on the tenant's settings, such as its agent's version."""


class SessionOfRun(NamedTuple):
    """Says which session a new run will join. That decides its variant."""

    user_id: str
    app_id: str
    session_id: str | None
    """None if the run gets a session of its own."""
    run_id: str


class Starter:
    def __init__(
        self,
        database: Database,
        definition_for: Callable[[TenantView, LoadedAgent, SessionOfRun], Awaitable[Definition]],
        tenants: TenantCache,
        versions: Versions,
        writer: GroupCommit,
    ) -> None:
        self._database, self._definition_for, self._writer = database, definition_for, writer
        self._tenants, self._versions = tenants, versions

    async def start(self, tenant: str, agent: LoadedAgent, session: SessionOfRun, draft: Draft) -> tuple[RunRow, bool]:
        """Return the run, and whether this made it."""
        sent_at, view = None, self._tenants.remembered(tenant) if self._writer.takes_starts else None
        if view and view.revision and (run := await self._as_remembered(view, agent, session, draft)):
            asked = time.monotonic()
            try:
                if await self._writer.try_start(run, view.revision):
                    view.checked_at = max(view.checked_at, asked)
                    return run, True
            except Unavailable:  # perhaps only a connection from before a restart
                sent_at = run.created_at
        view = await self._tenants.view(tenant)
        definition = await self._definition_for(view, agent, session)
        await self._versions.pin(view, definition)
        submission = draft(
            definition.version, variant=definition.variant, limits=await view.get(get_limits), sent_at=sent_at
        )
        return await self._writer.transact(submit, submission)

    async def _as_remembered(
        self, view: TenantView, agent: LoadedAgent, session: SessionOfRun, draft: Draft
    ) -> RunRow | None:
        """It stores no definition: the view may be from before an erasure, and only the statement checks that."""
        definition = await self._definition_for(view, agent, session)
        if not view.remembers(definition.version):
            return None
        submission, limits = draft(definition.version, variant=definition.variant), await view.get(get_limits)
        return plain_start(submission, limits, self._database.now, self._database.epochs.current)
