"""Reads a library agent's steps and approvals, and stores its uploads."""

import asyncio
from pathlib import Path
from typing import get_args

from perdure.approvals import store as inbox
from perdure.db.scope import Scope
from perdure.db.transaction import Transaction
from perdure.errors import InvalidRequest
from perdure.files.paths import MAX_FILE_BYTES
from perdure.files.store import store_upload
from perdure.ids import is_label
from perdure.library.engine import Engine
from perdure.operations import reading
from perdure.records import Approval, ApprovalStatus, Step
from perdure.tenants.store import ensure_tenant


async def steps(engine: Engine, run_id: str) -> list[Step]:
    await engine.own(run_id)
    found: list[Step] = []
    cursor = None
    while True:
        page = await reading.list_steps(engine.database, engine.reader, run_id, cursor=cursor)
        found += page.data
        if not (cursor := page.next_cursor):
            return found


async def approvals(engine: Engine, status: ApprovalStatus | None, limit: int) -> list[Approval]:
    if status not in (None, *get_args(ApprovalStatus)):
        raise InvalidRequest(f"status: must be None or one of {', '.join(get_args(ApprovalStatus))}")
    if type(limit) is not int or limit < 1:
        raise InvalidRequest("limit: must be a whole number, 1 or more")
    found: list[Approval] = []
    cursor = None
    while True:
        page = await inbox.page(
            engine.database, engine.reader.scope, status, None, 500, cursor, queue=engine.runtime.queue
        )
        found += page.data
        if len(found) >= limit or not (cursor := page.next_cursor):
            return found[:limit]


async def upload(engine: Engine, file: str | Path | bytes, filename: str | None, user_id: str | None) -> str:
    if user_id is not None and not (isinstance(user_id, str) and is_label(user_id)):
        raise InvalidRequest("user_id: must be printable text, and not empty")
    if isinstance(file, bytes | bytearray):
        content = bytes(file)
    elif isinstance(file, str | Path):
        content, filename = await asyncio.to_thread(_read, Path(file)), filename or Path(file).name
    else:
        raise InvalidRequest(f"file: give a path or bytes, not a {type(file).__name__}")
    return await engine.database.transact(_store, Scope(engine.tenant, user_id), filename, content)


async def _store(tx: Transaction, scope: Scope, filename: str | None, content: bytes) -> str:
    await ensure_tenant(tx, str(scope.tenant))
    return str((await store_upload(tx, scope, filename, content))["path"])


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)  # enough for the store to refuse it
    except (OSError, ValueError) as error:
        raise InvalidRequest(f"{str(path)[:200]!r} can't be read: {getattr(error, 'strerror', error)}") from None
