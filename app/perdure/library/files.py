"""A library agent's uploads, and the files that its runs wrote."""

import asyncio
from pathlib import Path

from perdure.db.scope import Scope
from perdure.db.transaction import Transaction
from perdure.errors import InvalidRequest
from perdure.files import store
from perdure.files.paths import MAX_FILE_BYTES
from perdure.ids import is_label
from perdure.library.engine import Engine
from perdure.tenants.store import ensure_tenant


async def upload(engine: Engine, file: str | Path | bytes, filename: str | None, user_id: str | None) -> str:
    if user_id is not None and not (isinstance(user_id, str) and is_label(user_id)):
        raise InvalidRequest("user_id: must be printable text, and not empty")
    if not isinstance(filename, str | None):
        raise InvalidRequest("filename: must be text")
    if isinstance(file, bytes | bytearray):
        content = bytes(file)
    elif isinstance(file, str | Path):
        content, filename = await asyncio.to_thread(_read, Path(file)), filename or Path(file).name
    else:
        raise InvalidRequest(f"file: give a path or bytes, not a {type(file).__name__}")
    return await engine.database.transact(_store, Scope(engine.tenant, user_id), filename, content)


async def names(engine: Engine, run_id: str) -> list[str]:
    made = await store.list_run_files(engine.database, engine.reader.scope, (await engine.own(run_id)).root_id)
    return [file["name"] for file in made]


async def read(engine: Engine, run_id: str, name: str) -> bytes:
    if not isinstance(name, str):
        raise InvalidRequest("name: must be text, as `files` gives it")
    folder = f"runs/{(await engine.own(run_id)).root_id}/"
    return (await store.fetch(engine.database, engine.reader.scope, folder + name.removeprefix(folder))).content


async def _store(tx: Transaction, scope: Scope, filename: str | None, content: bytes) -> str:
    await ensure_tenant(tx, str(scope.tenant))
    return str((await store.store_upload(tx, scope, filename, content))["path"])


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)  # enough for the store to refuse it
    except (OSError, ValueError) as error:
        raise InvalidRequest(f"{str(path)[:200]!r} can't be read: {getattr(error, 'strerror', error)}") from None
