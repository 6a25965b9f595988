"""The few constructs that differ between Postgres and SQLite."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Executable, Index, Table, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from perdure.db.columns import Timestamp


class Upsert:
    """An INSERT … ON CONFLICT, which both databases spell alike and SQLAlchemy builds apart."""

    def __init__(self, table: Table, build: Callable[[Any], Executable]) -> None:
        self.by_dialect = {"postgresql": build(postgresql.insert(table)), "sqlite": build(sqlite.insert(table))}


def partial_index(name: str, *columns: str | ColumnElement[Any], where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


class database_time(FunctionElement[datetime]):
    """The database's own clock, plus some seconds. Leases use it, so that no two machines need agree."""

    type = Timestamp()
    inherit_cache = True


@compiles(database_time, "postgresql")
def _postgres_time(element: database_time, compiler: SQLCompiler, **options: Any) -> str:
    return f"(clock_timestamp() + make_interval(secs => {compiler.process(element.clauses, **options)}))"


@compiles(database_time, "sqlite")
def _sqlite_time(element: database_time, compiler: SQLCompiler, **options: Any) -> str:
    seconds = compiler.process(element.clauses, **options)
    return f"(strftime('%Y-%m-%d %H:%M:%f', 'now', {seconds} || ' seconds') || '000')"
