"""A webhook receiver that fails some requests, and notes every one."""

import contextlib
import json
import random
import time
from collections import Counter

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.processes import free_port

SECRET = "whsec_Y2hhb3MtcmVjZWl2ZXItb24tbG9vcGJhY2stb25seSE="
RUN_ENDS = ("run.completed", "run.failed", "run.cancelled")
_FAILING = (0.15, 0.15)
"""The share of first and of second requests that fail. After a third failure, the pause would be 15 s."""


class Receiver:
    def __init__(self, seed, evidence, address="127.0.0.1"):
        self._rng, self._evidence, self._tries = random.Random(f"{seed}/receiver"), evidence, Counter()
        self._address, self._port = address, free_port()
        self.flaky = True
        self.url = f"http://{address}:{self._port}/"

    @property
    def config(self):
        return {"url": self.url, "secret": SECRET, "events": ["approval.requested", *RUN_ENDS]}

    @contextlib.asynccontextmanager
    async def listening(self):
        runner = web.ServerRunner(web.Server(self._receive, access_log=None))
        await runner.setup()
        try:
            await web.TCPSite(runner, self._address, self._port).start()
            yield
        finally:
            await runner.cleanup()

    async def _receive(self, request):
        try:
            body = await request.read()
        except ConnectionError:  # its sender was killed
            return web.Response(status=400)
        message_id = request.headers.get("webhook-id")
        tries = self._tries[message_id]
        self._tries[message_id] += 1
        fails = self.flaky and tries < len(_FAILING) and self._rng.random() < _FAILING[tries]
        seen = {"id": message_id, "body": json.loads(body), "signed": _is_signed(body, request.headers)}
        self._evidence.webhooks.append(seen | {"accepted": not fails, "at": time.time()})
        if fails and request.transport and self._rng.random() < 0.5:
            request.transport.abort()
        return web.Response(status=500 if fails else 204)


def _is_signed(body, headers):
    try:
        Webhook(SECRET).verify(body, dict(headers))
    except (WebhookVerificationError, ValueError):
        return False
    return True
