"""Tells subscribers that something may have changed: directly in this process, and by NOTIFY in others.

A hint can be lost, so whoever listens also polls. They are sent after the commit and several at a time, because a
NOTIFY inside a transaction makes all commits on the server queue behind one lock.
"""

import asyncio
import contextlib
import json
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

log = logging.getLogger(__name__)

CHANNEL = "perdure"
_PAUSE_SECONDS = 0.01
_RECONNECT_SECONDS = 1.0
_MAX_PAYLOAD = 7000  # Postgres refuses 8,000 bytes


class Notifications:
    def __init__(
        self, send: Callable[[str], Awaitable[object]] | None, connect: Callable[[], Awaitable[Any]] | None
    ) -> None:
        self._send = send
        self._connect = connect
        self._origin = secrets.token_hex(6)
        self._subscribers: dict[str, set[Callable[[], None]]] = {}
        self._subscribers_below: dict[str, set[Callable[[str], None]]] = {}
        self._unsent: set[str] = set()
        self._sender: asyncio.Task[None] | None = None
        self._listener: asyncio.Task[None] | None = None

    @property
    def crosses_processes(self) -> bool:
        return self._connect is not None

    def subscribe(self, topic: str, callback: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
        return self._subscribed(self._subscribers, topic, callback)

    def subscribe_below(self, topic: str, callback: Callable[[str], None]) -> contextlib.AbstractContextManager[None]:
        """Hear of each topic that is this one, a slash and a name. The callback gets the name."""
        return self._subscribed(self._subscribers_below, topic, callback)

    @contextlib.contextmanager
    def _subscribed(self, subscribers: dict[str, set[Any]], topic: str, callback: object) -> Iterator[None]:
        if self._connect and not self._listener:
            self._listener = asyncio.create_task(self._listen(self._connect))
        callbacks = subscribers.setdefault(topic, set())
        callbacks.add(callback)
        try:
            yield
        finally:
            callbacks.discard(callback)
            if not callbacks:
                subscribers.pop(topic, None)

    def publish(self, topics: Iterable[str]) -> None:
        for topic in topics:
            self._deliver(topic)
            if self._send:
                self._unsent.add(topic)
        if self._send and self._unsent and (not self._sender or self._sender.done()):
            self._sender = asyncio.create_task(self._send_unsent(self._send))

    def reconnect(self) -> None:
        if self._connect and self._listener and not self._listener.cancelling():
            self._listener.cancel()
            self._listener = asyncio.create_task(self._listen(self._connect))

    async def close(self) -> None:
        if self._listener:
            self._listener.cancel()
        if tasks := [task for task in (self._listener, self._sender) if task]:
            await asyncio.wait(tasks, timeout=1)

    def _deliver(self, topic: str) -> None:
        for callback in tuple(self._subscribers.get(topic, ())):
            callback()
        above, _, name = topic.rpartition("/")
        for hear in tuple(self._subscribers_below.get(above, ())):
            hear(name)

    async def _send_unsent(self, send: Callable[[str], Awaitable[object]]) -> None:
        while self._unsent:
            topics, size = [], 0
            while self._unsent and size < _MAX_PAYLOAD - 2600:  # this leaves room for the longest topic
                topics.append(self._unsent.pop())
                size += len(json.dumps(topics[-1])) + 2
            try:
                await send(json.dumps([self._origin, *topics]))
            except Exception as error:
                log.debug("Hints were dropped: %s", error)
                self._unsent.clear()
            if size < _MAX_PAYLOAD - 2600:
                await asyncio.sleep(_PAUSE_SECONDS)

    def _receive(self, _connection: object, _pid: int, _channel: str, payload: str) -> None:
        origin, *topics = json.loads(payload)
        if origin != self._origin:
            for topic in topics:
                self._deliver(topic)

    async def _listen(self, connect: Callable[[], Awaitable[Any]]) -> None:
        while True:
            try:
                await self._listen_until_closed(await connect())
            except Exception as error:
                log.debug("Not listening for hints: %s", error)
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _listen_until_closed(self, connection: Any) -> None:
        closed = asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: closed.set())
            await connection.add_listener(CHANNEL, self._receive)
            for topic in tuple(self._subscribers):  # whatever was sent meanwhile is lost
                self._deliver(topic)
            await closed.wait()
        finally:
            connection.terminate()
