"""What a user's code is given when a run calls it: a `ToolContext`, with the run's workspace and secrets."""

import asyncio
import copy
import uuid
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any

from perdure import log_context, threads
from perdure.files.workspace import Workspace
from perdure.runs.rows import RunRow
from perdure.spec.sandbox import MountSpec
from perdure.steps.claim import Claim
from perdure.tenants.vault import Sealed, Vault, vault_of
from perdure.text import Json, as_stored
from perdure.tools.base import ToolContext
from perdure.tools.hooks import UserHook

_KEYS = uuid.UUID("5f0c1b0e-6a7d-4c59-9d0b-3f6f5e1d2a84")


class RunSecrets:
    """The tenant's secrets as of the run's claim or its latest model call, so that a tool can read them at once."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self.for_tools: Mapping[str, str] = {}
        self._seen: list[Sealed] = []
        # It does not refer to the claim, so that the run's log context can hold it without making a reference cycle.
        self.redacted = partial(_redacted, self._seen)
        """For whatever a tool returns or raises, which may well quote its request."""

    async def refresh(self) -> Vault:
        claim = self._claim
        view = await claim.tenant()
        vault = await claim.persist(lambda: vault_of(view, claim.database.settings))
        if vault.tools is not self.for_tools:
            self.for_tools = vault.tools
            self._seen[:] = [*self._seen[-1:], vault.tools]  # a slow call may still hold the one before
        return vault


def _redacted(seen: list[Sealed], text: str) -> str:
    for secrets in tuple(seen):  # a tool's thread may log while the list changes
        text = secrets.redacted(text)
    return text


class Contexts:
    def __init__(self, claim: Claim, secrets: RunSecrets, mounts: Iterable[MountSpec], timeout: float) -> None:
        self._run, self._database, self._mounts = claim.run, claim.database, mounts
        self.secrets, self.timeout = secrets, timeout
        self.vars: Json = {}
        """The run's `vars`. They are read when it is claimed, and again before each tool call."""
        self._place: str | None = None

    def of_write(self, run: RunRow, seq: int, *, undoing: bool = False) -> "Contexts":
        """A rollback acts for the run that made the write. Every try at undoing one write has the same key."""
        other = copy.copy(self)
        vars(other).pop("workspace", None)
        other._run, other._place = run, f"{seq}/undo" if undoing else str(seq)
        return other

    @cached_property
    def workspace(self) -> Workspace:
        run = self._run
        return Workspace(
            self._database,
            tenant=run.tenant,
            user_id=run.user_id,
            app_id=run.app_id,
            session_id=run.session_id,
            root_id=run.root_id,
            mounts=self._mounts,
        )

    def for_step(self, seq: int, timeout: float | None = None) -> ToolContext:
        run = self._run
        # The time is part of the key, since a caller may choose the same run id again after the first run is deleted.
        key = uuid.uuid5(_KEYS, f"{run.tenant}/{run.id}/{run.created_at.timestamp():.6f}/{self._place or seq}")
        return ToolContext(
            tenant=run.tenant,
            app_id=run.app_id or None,
            user_id=run.user_id or None,
            session_id=run.session_id,
            run_id=run.id,
            idempotency_key=str(key),
            agent=run.agent,
            metadata=as_stored(run.metadata) if run.metadata else {},
            vars=as_stored(self.vars) if self.vars else {},
            timeout=timeout or self.timeout,
            files=self.workspace,
            secrets=self.secrets.for_tools,
        )

    async def call_hook(self, seq: int, hook: UserHook, *arguments: Any) -> Any:
        """Call a guard, a validator or a context strategy. It has as long as a tool."""
        context = [self.for_step(seq)] if hook.takes_context else []
        work = log_context.start_apart(threads.call(hook.function, *arguments, *context))
        return await asyncio.wait_for(work, self.timeout)
