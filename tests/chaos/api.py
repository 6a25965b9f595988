"""A client behind a load balancer: after a broken connection or a 503, it sends the same request to any server."""

import asyncio
import contextlib
import json

import httpx

_TIMEOUT = 15
_PAUSE = 0.2
_MAX_FAILURES = 5


class Api:
    def __init__(self, urls, keys, rng, evidence):
        """`keys` are one tenant's, by the name of the person."""
        self._urls, self._keys, self._rng, self._evidence = urls, keys, rng, evidence
        self._failures = 0
        self._http = httpx.AsyncClient(timeout=_TIMEOUT, trust_env=False, verify=False)

    async def aclose(self):
        await self._http.aclose()

    async def send(self, method, path, **options):
        while (response := await self.try_once(method, path, **options)) is None:
            pass
        return response

    async def try_once(self, method, path, *, who="ann", expect=(200,), headers=None, **options):
        """The response, or None if it is not known what became of the request."""
        with contextlib.suppress(httpx.TransportError):
            response = await self._http.request(method, self._url(path), headers=self._headers(who, headers), **options)
            if await self._is_answer(response, expect):
                return response
        await asyncio.sleep(_PAUSE)
        return None

    async def events(self, run_id, after):
        """The id, type and data of each whole event on one connection, however that ends."""
        headers = self._headers("ann", {"Last-Event-ID": str(after)} if after else None)
        with contextlib.suppress(httpx.TransportError):
            async with self._http.stream("GET", self._url(f"/v1/runs/{run_id}/events"), headers=headers) as response:
                if await self._is_answer(response, (200,)):
                    fields = {}
                    async for line in response.aiter_lines():
                        if line:
                            name, _, value = line.partition(":")
                            fields[name] = value.strip()
                            continue
                        if "data" in fields:
                            yield int(fields["id"]), fields["event"], json.loads(fields["data"])
                        fields = {}
        await asyncio.sleep(_PAUSE)

    async def _is_answer(self, response, expect):
        if response.status_code in expect:
            return True
        if response.status_code == 503:
            return False
        await response.aread()
        what = f"{response.request.method} {response.url.path} gave {response.status_code}: {response.text}"
        self._failures += 1
        if response.status_code < 500 or self._failures > _MAX_FAILURES:
            raise Refused(what)
        self._evidence.surprises.append(what)
        return False

    def _url(self, path):
        return self._rng.choice(self._urls) + path

    def _headers(self, who, more):
        return {"Authorization": f"Bearer {self._keys[who]}", **(more or {})}


class Refused(Exception):
    """Sending it again would not help."""
