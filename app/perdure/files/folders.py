"""Reading folders on disk without being led out of them. Hidden files, such as `.env` and `.git`, are not shown."""

import asyncio
import os
import shutil
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from perdure.errors import NotFound, TooLarge
from perdure.files.paths import MAX_FILE_BYTES, mebibytes


def _shown(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"


def file_in(folder: Path, path: str) -> Path | None:
    """The regular file at `path`, if it is really inside the folder once links are followed."""
    with suppress(OSError, ValueError, RuntimeError):
        root = folder.resolve()
        file = (root / path).resolve()
        if all(map(_shown, file.relative_to(root).parts)) and file.is_file():
            return file
    return None


def files_in(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(filter(_shown, folders))
        for name in sorted(filter(_shown, names)):
            path = Path(parent, name).relative_to(folder).as_posix()
            if file_in(folder, path):
                yield path


def read_in(folder: Path, path: str) -> bytes:
    if not (file := file_in(folder, path)):
        raise NotFound(f"There is no file {path!r} in {folder.name!r}")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise TooLarge(f"{path!r} is over {mebibytes(MAX_FILE_BYTES)}, too large to read whole")
    return file.read_bytes()


@asynccontextmanager
async def temp_folder() -> AsyncIterator[Path]:
    folder = tempfile.mkdtemp(prefix="perdure-")
    try:
        yield Path(folder)
    finally:
        await asyncio.shield(asyncio.to_thread(_remove, folder))


async def in_steps(steps: Iterator[None]) -> None:
    """Write to disk in a thread. Cancelling waits for the current step, lest a removed folder be filled again."""
    stopped = threading.Event()

    def work() -> None:
        for _ in steps:
            if stopped.is_set():
                return

    working = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        await asyncio.shield(working)
    finally:
        stopped.set()
        await asyncio.wait([working])


def _remove(folder: str) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
        # What is left is in folders that a process made read-only.
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
