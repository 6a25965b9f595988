"""A client behind a load balancer: after a broken connection or a 503, it sends the same request to any server."""

import asyncio
import contextlib
import json
from typing import NamedTuple

import aiohttp

_TIMEOUT = 15
_PAUSE = 0.2
_MAX_FAILURES = 5
_BROKEN = (aiohttp.ClientError, TimeoutError)


def connections():
    """One pool for all clients. aiohttp takes a fraction of httpx's CPU, which the fleet needs."""
    timeout = aiohttp.ClientTimeout(sock_connect=_TIMEOUT, sock_read=_TIMEOUT)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)


class Answer(NamedTuple):
    status: int
    body: dict
    was_retried: bool = False


class Api:
    def __init__(self, http, urls, keys, rng, evidence):
        """`keys` are one tenant's, by the name of the person."""
        self._http, self._urls, self._keys, self._rng, self._evidence = http, urls, keys, rng, evidence
        self._failures = 0

    async def send(self, method, path, **options):
        was_retried = False
        while (answer := await self.try_once(method, path, **options)) is None:
            was_retried = True
        return answer._replace(was_retried=was_retried)

    async def try_once(self, method, path, *, who="ann", expect=(200,), headers=None, **options):
        """The answer, or None if it is not known what became of the request."""
        headers = self._headers(who, headers)
        with contextlib.suppress(*_BROKEN):
            async with self._http.request(method, self._url(path), headers=headers, **options) as response:
                if await self._is_answer(response, expect):
                    return Answer(response.status, json.loads(await response.read()))
        await asyncio.sleep(_PAUSE)
        return None

    async def events(self, run_id, after):
        """The id, type and data of each whole event on one connection, however that ends."""
        headers = self._headers("ann", {"Last-Event-ID": str(after)} if after else None)
        with contextlib.suppress(*_BROKEN):
            async with self._http.get(self._url(f"/v1/runs/{run_id}/events"), headers=headers) as response:
                if await self._is_answer(response, (200,)):
                    fields = {}
                    async for line in response.content:
                        if line.strip():
                            name, _, value = line.partition(b":")
                            fields[name] = value.strip()
                            continue
                        if b"data" in fields:
                            yield int(fields[b"id"]), fields[b"event"].decode(), json.loads(fields[b"data"])
                        fields = {}
        await asyncio.sleep(_PAUSE)

    async def _is_answer(self, response, expect):
        if response.status in expect:
            return True
        if response.status == 503:
            return False
        what = f"{response.method} {response.url.path} gave {response.status}: {await response.text()}"
        self._failures += 1
        if response.status < 500 or self._failures > _MAX_FAILURES:
            raise Refused(what, response.status)
        self._evidence.surprises.append(what)
        return False

    def _url(self, path):
        return self._rng.choice(self._urls) + path

    def _headers(self, who, more):
        return {"Authorization": f"Bearer {self._keys[who]}", **(more or {})}


class Refused(Exception):
    """Sending it again would not help."""

    def __init__(self, text, status=None):
        super().__init__(text)
        self.status = status
