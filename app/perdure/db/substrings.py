"""Finds rows by a part of their text, whatever its case. No index helps, so the other conditions bound the cost."""

import re
from typing import Any

from sqlalchemy import Boolean, ColumnElement, and_, or_, true
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from perdure.db.columns import JsonText
from perdure.errors import InvalidRequest
from perdure.text import dumps, printable

MAX_CHARS = 200


def has_parts(name: str, typed: str | None, *columns: ColumnElement[Any]) -> ColumnElement[bool]:
    """True if each word that was typed is part of one of the columns. `name` is the filter's, for an error."""
    if len(typed or "") > MAX_CHARS:
        raise InvalidRequest(f"{name}: must be at most {MAX_CHARS} characters")
    words = dict.fromkeys((typed or "").split())
    return and_(true(), *(or_(*(_has_part(column, word) for column in columns)) for word in words))


def _has_part(column: ColumnElement[Any], word: str) -> ColumnElement[bool]:
    """Each letter's cases are spelt out, because SQLite, and Postgres in the C locale, fold only ASCII."""
    stored = dumps(word)[1:-1] if isinstance(column.type, JsonText) else printable(word)
    cases = ["".join(sorted({each for each in (c, c.lower(), c.upper()) if len(each) == 1})) for c in stored]
    glob = "".join(f"[{each}]" if len(each) > 1 or each in "*?[" else each for each in cases)
    regex = "".join(f"[{each}]" if len(each) > 1 else re.escape(each) for each in cases)
    return _matches(column, f"*{glob}*", regex).as_comparison(1, 2)


class _matches(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_matches)
def _compile(element: _matches, compiler: SQLCompiler, **options: Any) -> str:
    column, glob, regex = element.clauses
    operator, pattern = ("GLOB", glob) if compiler.dialect.name == "sqlite" else ("~", regex)
    return f"({compiler.process(column, **options)} {operator} {compiler.process(pattern, **options)})"
