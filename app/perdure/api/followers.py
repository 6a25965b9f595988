"""Requests that stay open, which are event streams and long-polls: how many there are, and whether their keys hold."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Scope

from perdure.api import auth, limits
from perdure.db.database import Database
from perdure.errors import PerdureError, Unavailable
from perdure.tenants.principal import Principal

T = TypeVar("T")
Refusal = asyncio.Future[PerdureError]
"""Done, with the reason, once the key that a request came with is no longer good."""

_POLLS_BETWEEN_KEY_CHECKS = 4


class TooManyFollowers(PerdureError):
    code = "too_many_streams"
    retry_after = 5


@dataclass(frozen=True)
class _KeyInUse:
    refusals: set[Refusal]
    checking: asyncio.Task[None]


class Followers:
    def __init__(self, database: Database, authenticator: auth.Authenticator) -> None:
        self._database, self._authenticator = database, authenticator
        self._open = 0
        self._by_tenant: Counter[str] = Counter()
        self._keys: dict[auth.Presented, _KeyInUse] = {}

    @contextlib.contextmanager
    def admit(self, who: Principal, scope: Scope) -> Iterator[Refusal]:
        """Hold one place. However many requests share a key, one task checks it."""
        self._require_room(who.tenant)
        secret = auth.presented(scope)
        if (key := self._keys.get(secret)) is None:
            key = self._keys[secret] = _KeyInUse(set(), asyncio.create_task(self._keep_checking(secret)))
        refusal: Refusal = asyncio.get_running_loop().create_future()
        key.refusals.add(refusal)
        self._count(who.tenant, 1)
        try:
            yield refusal
        finally:
            self._count(who.tenant, -1)
            key.refusals.remove(refusal)
            if not key.refusals:
                self._keys.pop(secret).checking.cancel()

    async def long_poll(self, who: Principal, request: Request, waiting: Coroutine[Any, Any, T]) -> T:
        """What `waiting` returns, unless the client leaves or its key is revoked first."""
        with contextlib.closing(waiting) as unstarted, self.admit(who, request.scope) as refusal:
            work, gone = asyncio.create_task(unstarted), asyncio.create_task(_disconnection(request))
            try:
                await asyncio.wait([work, gone, refusal], return_when=asyncio.FIRST_COMPLETED)
                if refusal.done():
                    raise refusal.result()
                return work.result() if work.done() else await gone
            finally:
                gone.cancel()
                if work.cancel():
                    await asyncio.wait([work])

    def _require_room(self, tenant: str) -> None:
        what = "event streams and long-polls open at once"
        if self._by_tenant[tenant] >= limits.MAX_FOLLOWERS_OF_A_TENANT:
            raise TooManyFollowers(f"A tenant may have {limits.MAX_FOLLOWERS_OF_A_TENANT:,} {what} on one server")
        if self._open >= limits.MAX_FOLLOWERS:
            raise TooManyFollowers(f"A server may have {limits.MAX_FOLLOWERS:,} {what}")

    def _count(self, tenant: str, change: int) -> None:
        self._open += change
        self._by_tenant[tenant] += change
        if not self._by_tenant[tenant]:
            del self._by_tenant[tenant]

    async def _keep_checking(self, secret: auth.Presented) -> None:
        while True:
            await asyncio.sleep(self._database.settings.poll_seconds * _POLLS_BETWEEN_KEY_CHECKS)
            try:
                await self._authenticator.identify(secret)
            except PerdureError as reason:
                if reason.code == Unavailable.code:
                    continue  # the database is down, so no event can be read meanwhile either
                for refusal in self._keys[secret].refusals:
                    if not refusal.done():
                        refusal.set_result(reason)


async def _disconnection(request: Request) -> Any:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect
