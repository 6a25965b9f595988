"""Erases the batches whose filters name a user, and the filters in their audit entries.

A batch that was aimed at only that user's runs has their `user_id`, so earlier stages have erased it.
"""

from perdure.batches.store import forget_free_text
from perdure.db.scope import Scope
from perdure.db.tables.audit import audit
from perdure.db.tables.batches import batches
from perdure.db.tables.jobs import jobs
from perdure.db.transaction import Transaction
from perdure.db.words import words_of
from perdure.retention.batches import pages, window
from perdure.retention.store import Progress
from perdure.text import Json

_AT_ONCE = 200


async def from_batches(tx: Transaction, erasure: Progress) -> bool:
    """A batch that is still going stops, since it can't go on without its filter."""
    scope = Scope(erasure.target)
    stretch, end = await window(tx, erasure.target, batches, erasure.notes.get("after"))
    query = scope.select(batches, batches.c.id, batches.c.filter, jobs.c.status).join_from(batches, jobs)
    query = query.where(stretch, erasure.covers(batches.c.created_at))
    async for rows in pages(tx, batches, query, _AT_ONCE):
        if ids := [row["id"] for row in rows if _names_any(row["filter"], erasure.names)]:
            erasure.count("batches", await tx.execute(scope.delete(batches).where(batches.c.id.in_(ids))))
        for row in rows:
            if row["status"] == "failed":  # a batch that ends in any other way forgets its text by itself
                await forget_free_text(tx, erasure.target, row["id"], row["filter"])
    erasure.notes["after"] = end
    return end is not None


async def from_entries(tx: Transaction, erasure: Progress) -> bool:
    scope = Scope(erasure.target)
    stretch, end = await window(tx, erasure.target, audit, erasure.notes.get("after"))
    query = scope.select(audit, audit.c.id, audit.c.content).where(stretch, erasure.covers(audit.c.created_at))
    query = query.where(audit.c.type == "batch.started", audit.c.erased_at.is_(None))
    async for entries in pages(tx, audit, query, _AT_ONCE):
        if ids := [entry["id"] for entry in entries if _names_any(entry["content"]["filter"], erasure.names)]:
            blank = scope.update(audit).values(content=None, erased_at=tx.now)
            erasure.count("audit", await tx.execute(blank.where(audit.c.id.in_(ids))))
    erasure.notes["after"] = end
    return end is not None


def _names_any(only: Json, names: list[str]) -> bool:
    """Free text is compared by its words, as a search compares it."""
    metadata = only.get("metadata", {})
    texts = [str(text) for text in (only.get("q"), only.get("session_id"), *metadata, *metadata.values()) if text]
    return only.get("user_id") in names or any(_spaced(name) in _spaced(text) for name in names for text in texts)


def _spaced(text: str) -> str:
    return f" {' '.join(words_of(text)) or text} "
