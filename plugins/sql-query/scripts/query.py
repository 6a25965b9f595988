"""Runs one query on a SQLite file in the workspace. SQLite itself refuses all but reading; the SQL is not parsed."""

import json
import math
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

MAX_CELL_CHARACTERS = 2000
MAX_RESULT_BYTES = 80_000
SCHEMA = "SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY 1"
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
READING_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list"}


def authorize(action: int, subject: str | None, *_: str | None) -> int:
    # A read-only connection can still write elsewhere, through ATTACH and VACUUM INTO.
    allowed = (
        action in READING
        or (action == sqlite3.SQLITE_PRAGMA and (subject or "").lower() in {*READING_PRAGMAS, "data_version"})
        # SQLite asks this when it sets up a virtual table, such as json_each. It never lets a statement do it.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def connect(name: str) -> sqlite3.Connection:
    path = Path(name).resolve()
    if not path.is_relative_to(Path.cwd().resolve()):
        sys.exit(f"{name} is outside the workspace.")
    if not path.is_file():
        found = sorted(str(file) for file in Path().rglob("*") if file.suffix in (".db", ".sqlite", ".sqlite3"))
        sys.exit(f"There is no file {name}. Databases in the workspace: {', '.join(found[:20]) or 'none'}.")
    with path.open("rb") as file:
        # Even reading a database in WAL mode makes files beside it. With no log, there is nothing that they would add.
        at_rest = file.read(19)[18:] == b"\2" and not Path(f"{path}-wal").exists()
    connection = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable={int(at_rest)}", uri=True, isolation_level=None)
    connection.text_factory = lambda text: text.decode(errors="replace")
    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(authorize)
    return connection


def cell(value: object, limit: int) -> object:
    if isinstance(value, bytes):
        return f"[{len(value)} bytes]"
    if isinstance(value, str) and len(value) > limit:
        return f"{value[:limit]}[and {len(value) - limit} more characters]"
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def query(arguments: dict[str, Any]) -> dict[str, Any]:
    sql, max_rows, max_cell = arguments.get("query", "").strip(), arguments.get("max_rows", 100), MAX_CELL_CHARACTERS
    if not sql:
        sql, max_rows, max_cell = SCHEMA, 1000, MAX_RESULT_BYTES // 2
    with closing(connect(arguments["database"])) as connection:
        cursor = connection.execute(sql, arguments.get("parameters", []))
        columns = [column[0] for column in cursor.description or ()]
        rows: list[list[object]] = []
        size = 0
        for found in cursor:
            row = [cell(value, max_cell) for value in found]
            size += len(json.dumps(row, ensure_ascii=False).encode()) + 2
            if len(rows) == max_rows or size > MAX_RESULT_BYTES:
                return {"columns": columns, "rows": rows, "truncated": True}
            rows.append(row)
    return {"columns": columns, "rows": rows, "truncated": False}


if __name__ == "__main__":
    try:
        print(json.dumps(query(json.load(sys.stdin)), ensure_ascii=False))
    except (sqlite3.Error, OSError, ValueError, OverflowError) as error:
        refused = any(words in str(error) for words in ("not authorized", "authorization denied", "readonly"))
        sys.exit("Refused: this tool only reads." if refused else f"The query failed: {error}")
