"""An empty file beside an SQLite database, named `….intents-57`, shows that a copy of the database was put back.

Its name counts the intents. A copy that overwrites the database leaves that name there, and the count is then ahead of
the database's. A copy that replaces the whole folder brings a marker of its own, which was created at another time.
"""

import contextlib
import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

from perdure.db.location import SqliteFile

_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX = struct.Struct("=I76xqI164x")
"""It reads the mask and the birth time from a `struct statx`."""


def read(file: SqliteFile) -> tuple[str, int]:
    """Return the marker's identity and its count. The caller has the write lock."""
    while True:
        # A listing of a large folder can miss a file that is being renamed, so it looks twice.
        if not (counts := _counts(file) or _counts(file)):
            _marker(file, 0).touch(0o600)
        count = max(counts, default=0)
        with contextlib.suppress(FileNotFoundError):  # another process has just renamed it
            return _identity(file, _marker(file, count)), count


def count_up_to(file: SqliteFile, count: int) -> None:
    """Call it after the commit. The count may then lag after a crash, but it is never ahead of a healthy database."""
    before = count - 1
    while before < count:
        with contextlib.suppress(FileNotFoundError):
            _marker(file, before).rename(_marker(file, count))
            return
        before = max(_counts(file), default=count)


def _marker(file: SqliteFile, count: int | str) -> Path:
    return file.path.with_name(f"{file.path.name}.intents-{count}")


def _counts(file: SqliteFile) -> list[int]:
    prefix = _marker(file, "").name
    endings = (path.name.removeprefix(prefix) for path in file.path.parent.iterdir() if path.name.startswith(prefix))
    return [int(ending) for ending in endings if ending.isdecimal() and ending == str(int(ending))]


def _identity(file: SqliteFile, marker: Path) -> str:
    """No copy can keep it. It survives a rename, a remount, and a change of owner or mode."""
    if sys.platform != "linux":  # macOS and Windows do not give a file's number to a later one
        return str(marker.lstat().st_ino)
    if born := _birth_time(marker):
        return born
    # Only a change time is left. A rename would alter that, so it takes a second file. A change of owner alters it too.
    if not (unchanging := file.path.with_name(f"{file.path.name}.id")).exists():
        unchanging.touch(0o600)
    return str(unchanging.stat().st_ctime_ns)


def _birth_time(path: Path) -> str | None:
    """Python's `stat` leaves it out on Linux. Return None if the file system keeps none."""
    statx, found = getattr(ctypes.CDLL(None, use_errno=True), "statx", None), ctypes.create_string_buffer(_STATX.size)
    if statx and statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found) and ctypes.get_errno() == errno.ENOENT:
        raise FileNotFoundError(path)
    mask, seconds, nanoseconds = _STATX.unpack(found.raw)
    return f"{seconds}.{nanoseconds:09}" if mask & _STATX_BTIME and seconds else None
