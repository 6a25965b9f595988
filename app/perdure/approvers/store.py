"""The directory's rows."""

from datetime import datetime

from sqlalchemy import func

from perdure.approvers.records import Absence, Approver
from perdure.db.dialects import Upsert
from perdure.db.scope import Scope
from perdure.db.tables.approvers import approvers
from perdure.db.transaction import Reader, Transaction
from perdure.ids import is_label
from perdure.text import Json

_ADD = Upsert(approvers, lambda insert: insert.on_conflict_do_nothing().returning(approvers.c.user_id))


def from_row(row: Json, now: datetime) -> Approver:
    is_away = row["away_until"] and row["away_until"] > now
    away = Absence(until=row["away_until"], substitute=row["substitute"]) if is_away else None
    return Approver(**row, name=row["user_id"], away=away)


async def find(reader: Reader, tenant: str, name: str) -> Approver | None:
    row = await reader.first(Scope(tenant, name).select(approvers)) if is_label(name) else None
    return from_row(row, reader.now) if row else None


async def names_matching(reader: Reader, scope: Scope, words: list[str]) -> list[str]:
    """A directory is small, and SQLite folds the case of ASCII only, so the words are looked for here."""
    rows = await reader.all(scope.select(approvers, *approvers.c["user_id", "email", "roles"]))
    texts = {row["user_id"]: " ".join([row["user_id"], row["email"] or "", *row["roles"]]).casefold() for row in rows}
    return [name for name, text in texts.items() if all(word in text for word in words)]


async def add_if_missing(tx: Transaction, tenant: str, name: str, by: str) -> bool:
    row = {"tenant": tenant, "user_id": name, "roles": [], "vouched": [], "updated_by": by}
    return bool(await tx.first(_ADD, row | {"created_at": tx.now, "updated_at": tx.now}))


async def count(reader: Reader, tenant: str) -> int:
    return int(await reader.scalar(Scope(tenant).select(approvers, func.count())))


async def update(tx: Transaction, tenant: str, name: str, columns: Json) -> Approver:
    return from_row(await tx.one(Scope(tenant, name).update(approvers).values(columns).returning(approvers)), tx.now)


async def delete(tx: Transaction, tenant: str, name: str) -> bool:
    return is_label(name) and bool(await tx.execute(Scope(tenant, name).delete(approvers)))
