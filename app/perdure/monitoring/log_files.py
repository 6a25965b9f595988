"""Events as JSON Lines, and the folder of files that holds them."""

import contextlib
import fcntl
import json
import os
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from perdure.errors import ConfigError
from perdure.records import Event
from perdure.spec.config import LogsSpec

_DAILY = "events-%Y-%m-%d.jsonl"


def as_line(tenant: str, event: Event) -> str:
    """In ASCII, so that no text can end the line or steer a terminal."""
    return json.dumps({"tenant": tenant, **event.model_dump(mode="json")}, separators=(",", ":"))


class Unwritable(Exception):
    """Not an OSError, which inside a transaction would be taken for an outage of the database."""


class LogFiles:
    """These block, so call them in a thread."""

    def __init__(self, folder: Path, spec: LogsSpec) -> None:
        self.folder, self._spec = folder, spec

    def require_writable(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"logs.path: the folder {self.folder} can't be made: {error.strerror}") from None
        if not os.access(self.folder, os.W_OK | os.X_OK):
            raise ConfigError(f"logs.path: the folder {self.folder} can't be written to")

    def first_day(self, now: datetime) -> date:
        """The oldest that is kept."""
        if self._spec.rotation == "none" or self._spec.keep_days is None:
            return date.min
        today = now.astimezone(UTC).date()
        return today - timedelta(days=min(self._spec.keep_days, (today - date.min).days))

    def append(self, tenant: str, events: Sequence[Event], now: datetime) -> None:
        lines: dict[str, list[str]] = {}
        for event in events:
            if (day := event.at.astimezone(UTC).date()) >= self.first_day(now):
                name = day.strftime(_DAILY) if self._spec.rotation == "daily" else "events.jsonl"
                lines.setdefault(name, []).append(as_line(tenant, event) + "\n")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            for name, new in lines.items():
                _append(self.folder / name, "".join(new).encode())
        except OSError as error:
            raise Unwritable(f"{error.filename or self.folder} can't be written: {error.strerror}") from None

    def prune(self, now: datetime) -> None:
        for file in self.folder.glob("events-????-??-??.jsonl"):
            with contextlib.suppress(ValueError):  # not a date, so not ours
                if datetime.strptime(file.name, _DAILY).date() < self.first_day(now):
                    file.unlink(missing_ok=True)


def _append(path: Path, lines: bytes) -> None:
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o640)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if (size := file.seek(0, os.SEEK_END)) and os.pread(file.fileno(), 1, size - 1) != b"\n":
            file.write(b"\n")  # a writer died in mid-line
        file.write(lines)
