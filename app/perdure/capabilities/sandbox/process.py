"""Runs a command under the supervisor, and keeps a bounded part of what it prints."""

import asyncio
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, cast

from perdure.capabilities.sandbox.base import Job, Outcome

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
MAX_PRINTED_BYTES = 64 * 1024**2
_MAX_TEMP_FILE_BYTES = 1024**3


class _Capture:
    """The start and the end of a stream: the end is where errors are."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._kept = bytearray()
        self.total = 0

    def add(self, data: bytes) -> None:
        self.total += len(data)
        self._kept += data
        del self._kept[self._half : -self._half]

    def text(self) -> str:
        gap = self.total - len(self._kept)
        note = f"\n[{gap} bytes left out]\n".encode() if gap else b""
        return (self._kept[: self._half] + note + self._kept[self._half :]).decode(errors="replace")


class _Watcher(asyncio.SubprocessProtocol):
    def __init__(self, max_output: int) -> None:
        self.streams = {1: _Capture(max_output), 2: _Capture(max_output)}
        self._max_printed = max(MAX_PRINTED_BYTES, max_output)
        self.flooded = False
        self.over = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd].add(data)
        if self.streams[fd].total > self._max_printed:
            self.flooded = True
            self.over.set()

    def process_exited(self) -> None:
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def supervise(job: Job, argv: Sequence[str], env: Mapping[str, str], scratch: Path) -> Outcome:
    """Run `argv` within the job's limits. If this process dies, so does the command, and its folders are removed."""
    ours, theirs = socket.socketpair()
    limits = map(str, (theirs.fileno(), job.max_memory, _MAX_TEMP_FILE_BYTES))
    command = [sys.executable, "-I", "-S", _SUPERVISOR, *limits, "2", str(job.workdir), str(scratch), *argv]
    stopped_by: Literal["time", "output"] | None = None
    with ours:
        with theirs:
            transport, watcher = await asyncio.get_running_loop().subprocess_exec(
                lambda: _Watcher(job.max_output),
                *command,
                cwd=job.workdir,
                env=dict(env),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # a Ctrl-C meant for the worker must not end it before the drain does
            )
        try:
            stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            if not stdin.is_closing():
                stdin.write(job.stdin)
                stdin.close()
            await asyncio.wait_for(watcher.over.wait(), job.timeout)
        except TimeoutError:
            stopped_by = "time"
        finally:
            with suppress(OSError):
                ours.send(b".")
            with suppress(TimeoutError):
                await asyncio.wait_for(watcher.drained.wait(), 2)
            transport.close()
    code = transport.get_returncode()
    return Outcome(
        exit_code=-1 if code is None else code,
        stdout=watcher.streams[1].text(),
        stderr=watcher.streams[2].text(),
        stopped_by="output" if watcher.flooded else stopped_by,
    )
