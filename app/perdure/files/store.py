"""Stored files by the paths that callers know: `uploads/ID/NAME`, and `runs/RUN/PATH` for what a run wrote."""

import asyncio
import posixpath
import re
import secrets
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Select, insert

from perdure.db.dialects import byte_slice
from perdure.db.scope import Scope
from perdure.db.tables.files import files, uploads
from perdure.db.transaction import Reader, Row, Transaction
from perdure.errors import InvalidRequest, NotFound, TooLarge
from perdure.files.paths import (
    MAX_FILE_BYTES,
    MAX_NAME_BYTES,
    MAX_WORKSPACE_BYTES,
    UPLOAD_ID,
    UPLOADS,
    clean_path,
    mebibytes,
)
from perdure.files.paths import media_type as media_type_of
from perdure.files.rows import WITH_CONTENT, Owner
from perdure.text import Json, digest, printable

_MAX_UPLOADS_AT_ONCE = 500
_MAX_EXTENSION_BYTES = 32
_SNIFFED_BYTES = 4096
_MEDIA_TYPE = re.compile(r"[a-z]{1,20}/[a-z0-9.+-]{1,100}")
_PASSIVE = re.compile(r"image/(png|jpeg|gif|webp|avif|bmp)|(audio|video)/[a-z0-9.-]+|application/pdf")


@dataclass(frozen=True)
class _Named:
    path: str
    media_type: str

    @property
    def filename(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class StoredFile(_Named):
    content: bytes = field(repr=False)


@dataclass(frozen=True)
class FileInfo(_Named):
    """A stored file without its content, which `read_part` fetches."""

    size: int
    version: str
    """It changes whenever the file is written."""
    start: bytes = field(repr=False)
    row: Select[Any] = field(repr=False)
    """Selects the content of this version, and nothing once the file has been rewritten."""

    @property
    def inline_media_type(self) -> str:
        """The type to show it under in a browser: never one that runs scripts, such as HTML or SVG."""
        if _PASSIVE.fullmatch(self.media_type):
            return self.media_type
        return "application/octet-stream" if b"\0" in self.start else "text/plain; charset=utf-8"


async def store_upload(
    tx: Transaction, scope: Scope, filename: str | None, content: bytes, media_type: str | None = None
) -> Json:
    """Keep a file for the scope's tenant, and for its user if it has one. Returns `{path, filename}`."""
    if len(content) > MAX_FILE_BYTES:
        raise TooLarge(f"A file may hold {mebibytes(MAX_FILE_BYTES)}")
    filename = _plain_filename(filename or "")
    # The name comes first: clients label most things application/octet-stream.
    declared = (media_type or "").partition(";")[0].strip().lower()
    if (media_type := media_type_of(filename)) == "application/octet-stream" and _MEDIA_TYPE.fullmatch(declared):
        media_type = declared
    row = {"id": secrets.token_hex(16), "filename": filename, "media_type": media_type, "content": content}
    owner = {"tenant": scope.tenant, "user_id": scope.user_id or ""}
    await tx.execute(insert(uploads), {**row, **owner, "size": len(content), "created_at": tx.now})
    return {"path": _upload(row).path, "filename": filename}


async def describe(reader: Reader, scope: Scope, path: str) -> FileInfo:
    """Raises `NotFound` alike for what does not exist and what is someone else's."""
    missing = NotFound(f"There is no file '{printable(path[:200])}'")
    try:
        path = clean_path(path)
    except InvalidRequest:
        raise missing from None
    if match := re.fullmatch(f"{UPLOAD_ID.pattern}/(.+)", path):
        table, written_at, declared = uploads, uploads.c.created_at, [uploads.c.media_type]
        query = scope.select(uploads).where(uploads.c.id == match[1], uploads.c.filename == match[2])
    elif match := re.fullmatch("runs/([^/]+)/(.+)", path):
        table, written_at, declared = files, files.c.written_at, []
        query = _made_by(scope, match[1]).where(files.c.path == match[2])
    else:
        raise missing
    start = byte_slice(table.c.content, 0, _SNIFFED_BYTES).label("start")
    if not (row := await reader.first(query.with_only_columns(table.c.size, written_at, start, *declared))):
        raise missing
    size, at = row["size"], row[written_at.name]
    this_version = query.with_only_columns(table.c.content).where(written_at == at, table.c.size == size)
    media_type = row.get("media_type") or media_type_of(path)
    return FileInfo(path, media_type, size, digest([path, size, at.isoformat()]), row["start"], this_version)


async def read_part(reader: Reader, file: FileInfo, part: range) -> bytes | None:
    """Loads no more than these bytes. None means that the file has changed or gone since it was described."""
    [content] = file.row.selected_columns
    found: bytes | None = await reader.scalar(file.row.with_only_columns(byte_slice(content, part.start, len(part))))
    return found


async def fetch(reader: Reader, scope: Scope, path: str) -> StoredFile:
    """The whole file. Raises `NotFound` as `describe` does."""
    while True:
        file = await describe(reader, scope, path)
        if (content := await reader.scalar(file.row)) is not None:
            return StoredFile(file.path, file.media_type, content)


async def list_run_files(reader: Reader, scope: Scope, root_id: str) -> list[Json]:
    """What a run and its sub-agents wrote: each `name` in the workspace, and the `path` to fetch it by."""
    rows = await reader.all(_made_by(scope, root_id).add_columns(files.c.written_at))
    return [
        row | {"name": name, "path": f"runs/{root_id}/{name}", "media_type": media_type_of(name)}
        for name, row in sorted({row["path"]: row for row in rows}.items())
    ]


async def export_run_files(reader: Reader, scope: Scope, root_id: str, folder: Path) -> list[Path]:
    """Write what a run made under `folder`, over files of the same names."""
    written = []
    for listed in await list_run_files(reader, scope, root_id):
        file = await fetch(reader, scope, listed["path"])
        written.append(await asyncio.to_thread(_export, folder, listed["name"], file.content))
    return written


def scope_of(owner: Owner) -> Scope:
    """A run with no user was started by someone who may see the whole tenant."""
    return Scope(owner.tenant, owner.user_id or None)


async def uploads_for_run(reader: Reader, owner: Owner, ids: Iterable[str]) -> list[StoredFile]:
    """Those that the run's user made, and those made for no user, which a backend may hand to anyone's run."""
    if not (ids := list(dict.fromkeys(ids))[:_MAX_UPLOADS_AT_ONCE]):
        return []
    query = Scope(owner.tenant).select(uploads).where(uploads.c.id.in_(ids))
    if owner.user_id:
        query = query.where(uploads.c.user_id.in_([owner.user_id, ""]))
    if len(ids) > 1 and sum(await reader.scalars(query.with_only_columns(uploads.c.size))) > MAX_WORKSPACE_BYTES:
        raise TooLarge(f"The uploads that one process uses may hold {mebibytes(MAX_WORKSPACE_BYTES)} together")
    return [_upload(row) for row in await reader.all(query)]


def _made_by(scope: Scope, root_id: str) -> Select[tuple[str, int]]:
    query = scope.select(files, files.c.path, files.c.size)
    return query.where(files.c.root_id == printable(root_id), files.c.kind.in_(WITH_CONTENT))


def _upload(row: Row) -> StoredFile:
    return StoredFile(f"{UPLOADS}/{row['id']}/{row['filename']}", row["media_type"], row["content"])


def _plain_filename(filename: str) -> str:
    """A name that needs no quoting in a shell or a header, with its extension kept."""
    name = unicodedata.normalize("NFC", re.split(r"[/\\]", filename[-1000:])[-1])
    name = re.sub("/+", "_", "".join(character if _belongs_in_a_name(character) else "/" for character in name))
    stem, extension = posixpath.splitext(name.strip(".").lstrip("-"))
    if len(extension.encode()) > _MAX_EXTENSION_BYTES:
        stem, extension = stem + extension, ""
    room = MAX_NAME_BYTES - len(extension.encode())
    return stem.encode()[:room].decode(errors="ignore") + extension or "upload"


def _belongs_in_a_name(character: str) -> bool:
    """Hindi and Thai write vowels as marks, and Persian and Sinhala need the two zero-width joiners."""
    return unicodedata.category(character)[0] in "LMN" or character in "._-\u200c\u200d"


def _export(folder: Path, name: str, content: bytes) -> Path:
    target = folder / name
    if not target.resolve().is_relative_to(folder.resolve()):
        raise InvalidRequest(f"{target} is behind a link that leads out of {folder}, so it was not written")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    except OSError as error:
        raise InvalidRequest(f"{target} can't be written: {error.strerror}") from None
    return target
