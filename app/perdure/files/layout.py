"""A workspace as a folder on disk, and what a process changed in it."""

import os
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from perdure.errors import InvalidRequest
from perdure.files.paths import (
    MAX_FILE_BYTES,
    MAX_WORKSPACE_BYTES,
    MAX_WORKSPACE_FILES,
    clean_path,
    mebibytes,
    parents,
)
from perdure.files.rows import Entry
from perdure.text import printable

_MAX_LOOKED_AT = 10 * MAX_WORKSPACE_FILES
_MAX_NOTES = 10


class Layout:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._laid: dict[str, Entry] = {}
        self._refused: dict[str, str] = {}

    @property
    def not_saved(self) -> list[str]:
        """Once the block has ended, a sentence for each change that was not kept."""
        notes = [f"{printable(path)} was not saved: {why}." for path, why in islice(self._refused.items(), _MAX_NOTES)]
        more = len(self._refused) - len(notes)
        return [*notes, f"Nor were {more} more."] if more else notes

    def refuse(self, path: str, why: str) -> None:
        self._refused[path] = why

    def fill(self, entries: Mapping[str, Entry]) -> Iterator[None]:
        for path, entry in entries.items():
            target = self.folder / path
            # Parallel calls can leave a file and a folder under one name. Both stay stored; one is shown.
            with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):
                (target if entry.kind == "folder" else target.parent).mkdir(parents=True, exist_ok=True)
                if entry.kind != "folder":
                    target.write_bytes(entry.content)
                    target.chmod(0o755 if entry.kind == "executable" else 0o644)
                self._laid[path] = entry
            yield

    def changes(self, ignored: Collection[str]) -> dict[str, Entry]:
        """What differs from when it was filled. Call it once no process is left in the folder."""
        found = dict(islice(self._walk(ignored), _MAX_LOOKED_AT + 1))
        if len(found) > _MAX_LOOKED_AT:
            self.refuse("The workspace", f"it may hold {MAX_WORKSPACE_FILES} files; put scratch files in $TMPDIR")
            return {}
        changes: dict[str, Entry] = {}
        occupied = {path.rpartition("/")[0] for path in found}
        room = MAX_WORKSPACE_BYTES
        for path, status in found.items():
            laid = self._laid.get(path)
            if stat.S_ISDIR(status.st_mode):
                entry = Entry("folder") if laid or path not in occupied else None
            else:
                entry = self._read(path, status, room)
            if entry and entry != laid:
                changes[path] = entry
                room -= len(entry.content)
                if laid and (laid.kind == "folder") != (entry.kind == "folder"):
                    changes[path] = Entry(entry.kind, entry.content, replaces=True)
        # What lies under a link or an unreadable folder was not seen, which is not the same as deleted.
        gone = (path for path in self._laid if path not in found)
        unseen = self._refused.keys()
        return changes | {path: Entry("deleted") for path in gone if unseen.isdisjoint([".", path, *parents(path)])}

    def _walk(self, ignored: Collection[str]) -> Iterator[tuple[str, os.stat_result]]:
        """Shallow paths first, so that they are the ones kept when there are too many."""
        if self.folder.is_symlink():
            self.refuse(".", "the workspace was replaced by a link")
            return
        folders = [""]
        for folder in folders:
            try:
                with os.scandir(self.folder / folder) as listing:
                    entries = sorted(
                        (e.name, e.stat(follow_symlinks=False)) for e in islice(listing, _MAX_LOOKED_AT + 1)
                    )
            except OSError as error:
                self.refuse(folder.rstrip("/") or ".", str(error.strerror))
                continue
            for name, status in entries:
                if (path := folder + name) in ignored:
                    continue
                try:
                    clean_path(path)
                except InvalidRequest:
                    self.refuse(path[:200], "its name is too long, or has a backslash or a control character")
                    continue
                yield path, status
                if stat.S_ISDIR(status.st_mode):
                    folders.append(f"{path}/")

    def _read(self, path: str, status: os.stat_result, room: int) -> Entry | None:
        laid = self._laid.get(path)
        if not stat.S_ISREG(status.st_mode):
            self.refuse(path, "links and special files are not kept")
        elif status.st_size > MAX_FILE_BYTES:
            self.refuse(path, f"a file may hold {mebibytes(MAX_FILE_BYTES)}")
        elif status.st_size > room and not (laid and len(laid.content) == status.st_size):
            self.refuse(path, f"a workspace may hold {mebibytes(MAX_WORKSPACE_BYTES)}")
        else:
            try:
                with os.fdopen(os.open(self.folder / path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                    return Entry("executable" if status.st_mode & stat.S_IXUSR else "file", file.read(status.st_size))
            except OSError as error:
                self.refuse(path, str(error.strerror))
        return None
