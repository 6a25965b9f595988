"""The full-text search that differs between the databases: a GIN index on Postgres, an FTS5 table on SQLite.

Triggers keep the FTS5 table in step, so deleting a memory in any way, a cascade included, also unindexes it. A row's
`terms` never change.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, column, func, literal_column, select, table

from perdure.db.tables.memory import VECTOR, memories

_CANDIDATES = 500
_FTS = table("fts_perdure_memories", column("id"), column("terms"), column("rank"))


def best_matches(query: Select[Any], tokens: Sequence[str], *, postgres: bool) -> Select[Any]:
    """Narrow a query on memories to the best of those that have any of the tokens."""
    if postgres:
        vector, wanted = literal_column(VECTOR), func.to_tsquery(literal_column("'simple'"), " | ".join(tokens))  # type: ignore[var-annotated]
        query = query.where(vector.op("@@")(wanted)).order_by(func.ts_rank(vector, wanted).desc())
    else:
        matching = select(_FTS.c.id, _FTS.c.rank).where(_FTS.c.terms.op("MATCH")(" OR ".join(tokens)))
        found = matching.cte().prefix_with("MATERIALIZED")
        query = query.join(found, found.c.id == memories.c.id).order_by(found.c.rank)
    return query.order_by(memories.c.created_at.desc()).limit(_CANDIDATES)
