"""Runs migrations inside the caller's transaction, or in one of its own under the alembic command."""

import asyncio
from typing import Any

from alembic import context
from sqlalchemy import Connection

from perdure.db.columns import JsonText, Timestamp
from perdure.db.database import Database
from perdure.db.schema import VERSION_TABLE
from perdure.db.tables import declared
from perdure.settings import load_settings


def is_ours(name: str | None, kind: str, _parents: Any) -> bool:
    return kind != "table" or (name or "").startswith("perdure_")


def render_type(kind: str, item: Any, _context: Any) -> Any:
    """A released migration must not change when our column types do."""
    plain = {JsonText: "sa.Text()", Timestamp: "sa.DateTime(timezone=True)"}
    return kind == "type" and plain.get(type(item), False)


def run(connection: Connection) -> None:
    if not connection.in_transaction():
        connection.begin()  # or alembic would commit by itself, after each migration
    context.configure(
        connection=connection,
        target_metadata=declared(),
        version_table=VERSION_TABLE,
        include_name=is_ours,
        render_item=render_type,
    )
    context.run_migrations()


async def run_alone() -> None:
    async with Database.open(load_settings()) as database:
        await database.transact(lambda tx: tx.connection.run_sync(run))


if given := context.config.attributes.get("connection"):
    run(given)
else:
    asyncio.run(run_alone())
