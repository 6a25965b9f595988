"""Fills a database with copies of a real run, row for row, far faster than running them."""

import re

import psycopg
from psycopg import sql

_ID = re.compile(r"\b[a-z]{2,5}_[0-9a-f]{25}\b")
_COLUMNS = """
    SELECT table_name, array_agg(ARRAY[column_name, data_type]::text[] ORDER BY ordinal_position)
    FROM information_schema.columns
    WHERE table_schema = 'public' AND table_name NOT LIKE 'pg\\_%' AND is_identity = 'NO'
      AND coalesce(column_default, '') NOT LIKE 'nextval%'
    GROUP BY table_name
"""


def copy_run(url, run_id, count, tables=None):
    """Each copy has ids of its own, and is a second older than the one before. By default all tables are copied."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET session_replication_role = replica")  # no foreign key checks, so any order will do
        connection.execute("SET synchronous_commit = off")
        [session_id] = connection.execute("SELECT session_id FROM perdure_runs WHERE id = %s", [run_id]).fetchone()
        for table, columns in connection.execute(_COLUMNS).fetchall():
            if tables is None or table in tables:
                _copy_rows(connection, table, columns, f"{run_id}|{session_id}", count)


def _copy_rows(connection, table, columns, mention, count):
    originals = sql.SQL("CREATE TEMPORARY TABLE originals AS SELECT * FROM {} t WHERE t::text ~ {}")
    connection.execute(originals.format(sql.Identifier(table), mention))
    if rows := connection.execute("SELECT to_jsonb(originals) FROM originals").fetchall():
        values = [_copied(name, kind, str([row[name] for [row] in rows])) for name, kind in columns]
        names = [sql.Identifier(name) for name, _ in columns]
        insert = sql.SQL(
            "INSERT INTO {} ({}) SELECT {} FROM generate_series({}, 1, -1) copy, originals ORDER BY copy DESC"
        )
        connection.execute(insert.format(sql.Identifier(table), *map(sql.SQL(", ").join, (names, values)), count))
    connection.execute("DROP TABLE originals")


def _copied(name, kind, original_values):
    value = sql.Identifier("originals", name)
    if kind.startswith("timestamp"):
        return sql.SQL("{} - copy * interval '1 second'").format(value)
    for old in set(_ID.findall(original_values)) if kind == "text" else ():
        value = sql.SQL("replace({}, {}, {} || lpad(to_hex(copy), 8, '0'))").format(value, old, old[:-8])
    return value
