"""Pages by position, newest first, so that a late page costs no more than the first."""

import base64
import json
from datetime import datetime
from typing import Any

from sqlalchemy import Select, Table, literal, tuple_

from perdure.db.columns import Timestamp
from perdure.db.transaction import Reader
from perdure.errors import InvalidRequest
from perdure.ids import is_label

DEFAULT_LIMIT = 50
MAX_LIMIT = 1000
BAD_CURSOR = "cursor: not one that this list gave out"


def checked_limit(limit: int) -> int:
    if not 1 <= limit <= MAX_LIMIT:
        raise InvalidRequest(f"limit: must be from 1 to {MAX_LIMIT}")
    return limit


def counted_to(cursor: str | None) -> int:
    """For a list whose cursor is a plain count."""
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 8):
        raise InvalidRequest(BAD_CURSOR)
    return int(cursor or 0)


async def newest_first(
    reader: Reader, table: Table, query: Select[Any], limit: int, cursor: str | None
) -> tuple[list[dict[str, Any]], str | None]:
    """One page of a table that has `created_at` and a text `id`, and the cursor of the next."""
    if cursor:
        created_at, last_id = _position(cursor)
        query = query.where(
            tuple_(table.c.created_at, table.c.id) < tuple_(literal(created_at, Timestamp), literal(last_id))
        )
    query = query.order_by(table.c.created_at.desc(), table.c.id.desc()).limit(checked_limit(limit) + 1)
    rows = await reader.all(query)
    if len(rows) <= limit:
        return rows, None
    last = rows[limit - 1]
    return rows[:limit], base64.urlsafe_b64encode(
        json.dumps([last["created_at"].isoformat(), last["id"]]).encode()
    ).decode()


def _position(cursor: str) -> tuple[datetime, str]:
    try:
        created_at, last_id = json.loads(base64.urlsafe_b64decode(cursor[:2000]))
        position = datetime.fromisoformat(created_at)
        if isinstance(last_id, str) and is_label(last_id) and 2000 < position.year < 9000:
            return position, last_id
    except (ValueError, TypeError, RecursionError):
        pass
    raise InvalidRequest(BAD_CURSOR)
