"""The word index: a GIN index on Postgres, and an FTS5 table on SQLite.

A table takes part by having a text `id` and a column `terms`, which holds `tokens`. It declares `word_index`, and its
migration runs `creating_word_index`. Triggers keep the FTS5 table in step, so a row that is deleted in any way, a
cascade included, leaves the index too. Text is split here, so that both databases, in any locale, find the same rows.
"""

import hashlib
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from sqlalchemy import Boolean, ColumnElement, Index, MetaData, Select, Table, column, func, literal_column, text
from sqlalchemy import select as sql_select
from sqlalchemy import table as sql_table
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from perdure.errors import InvalidRequest

MAX_WORDS = 40_000
"""Of one row's distinct words, this many are indexed. Postgres refuses a vector of more than 1 MB."""
MAX_QUERY_CHARS = 1000
PERIODS = tuple(4 * 16**level for level in range(6))
"""The lengths of periods, from 4 seconds to 48 days. Rows that have their tokens can be searched newest first."""

_VECTOR = "to_tsvector('simple'::regconfig, {})"
_ACCENTS = re.compile("[\u0300-\u036f]")
_HAN = "\u3400-\u9fff\U00020000-\U0003134f"
# Thai, Lao, Burmese, Khmer, kana and Hangul. With no spaces to go by, each pair of neighbours is a word.
_UNSPACED = f"{_HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\uac00-\ud7a3"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # their vowel signs are not \w
_PIECE = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_INDIC}])+)")
_WORD_ALONE = re.compile(f"[{_HAN}\uac00-\ud7a3]")
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def words_of(written: str) -> Iterator[str]:
    """In order, without case or accents."""
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", written))).casefold()
    for unspaced, word in _PIECE.findall(plain):
        if word:
            yield word
        else:
            yield from _WORD_ALONE.findall(unspaced)
            yield from (unspaced[at : at + 2] for at in range(len(unspaced) - 1))


def tokens(owner: Sequence[str], words: Iterable[str]) -> list[str]:
    """Words as the index has them: letters that no query syntax can misread.

    They differ for each owner, such as a tenant or one of its users, so a search never walks through others' rows.
    """
    salt = "".join(f"{part}\0" for part in owner)
    return [hashlib.blake2b((salt + w).encode(), digest_size=6).hexdigest().translate(_AS_LETTERS) for w in words]


def terms_for(tenant: str, *values: object) -> str:
    """The column `terms` of a row that is found by the words of these JSON values. Objects' keys are left out."""
    return " ".join(tokens([tenant], distinct_words(values, MAX_WORDS)))


def distinct_words(value: object, most: int, most_chars: int = sys.maxsize) -> list[str]:
    """Return the first distinct words of a JSON value, reading no more than `most_chars` of its text."""
    found: dict[str, None] = {}
    for written in _texts(value):
        found |= dict.fromkeys(words_of(written[:most_chars]))
        most_chars -= len(written) + 1
        if most_chars <= 0 or len(found) >= most:
            break
    return list(islice(found, most))


def period_token(seconds: int, moment: datetime) -> str:
    """Name the period of this length that contains the moment. No word's token has digits, so none is the same."""
    return f"p{seconds}x{int(moment.timestamp()) // seconds}"


def periods_back_from(end: datetime) -> Iterator[tuple[datetime | None, list[str]]]:
    """Yield ever longer stretches of time that reach `end`, as their start and their tokens. The last has no bounds."""
    for seconds in PERIODS:
        start = datetime.fromtimestamp((int(end.timestamp()) // seconds - 1) * seconds, UTC)
        yield start, [period_token(seconds, start), period_token(seconds, end)]
    yield None, []


def _texts(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match waiting.pop():
            case dict(members):
                waiting += reversed(members.values())
            case list(items) | tuple(items):
                waiting += reversed(items)
            case None:
                pass
            case plain:
                yield str(plain)


def has_words(table: Table, tenant: str, query: str) -> ColumnElement[bool]:
    """True of the rows that have every word of the query."""
    return has_tokens(table, query_tokens(tenant, query))


def query_tokens(tenant: str, query: str) -> list[str]:
    """A query with no words matches nothing."""
    if len(query) > MAX_QUERY_CHARS:
        raise InvalidRequest(f"q: must be at most {MAX_QUERY_CHARS:,} characters")
    return tokens([tenant], distinct_words(query, MAX_WORDS) or [""])


def has_tokens(table: Table, all_of: Sequence[str], any_of: Sequence[str] = ()) -> ColumnElement[bool]:
    """True of the rows that have all of the first tokens, and one of the second if any are given."""
    wanted = " AND ".join([*all_of, *([f"({' OR '.join(any_of)})"] if any_of else [])])
    return _has_tokens(table.c.id, table.c.terms, wanted).as_comparison(2, 3)


def best_matches(table: Table, query: Select[Any], wanted: Sequence[str], *, postgres: bool) -> Select[Any]:
    """Narrow a query to the rows that have any of the tokens, best first."""
    if postgres:
        vector: ColumnElement[Any] = literal_column(_VECTOR.format("terms"))
        any_of = func.to_tsquery(literal_column("'simple'"), " | ".join(wanted))
        return query.where(vector.op("@@")(any_of)).order_by(func.ts_rank(vector, any_of).desc())
    fts = sql_table(_fts(table.name), column("id"), column("terms"), column("rank"))
    matching = sql_select(fts.c.id, fts.c.rank).where(fts.c.terms.op("MATCH")(" OR ".join(wanted)))
    found = matching.cte().prefix_with("MATERIALIZED")
    return query.join(found, found.c.id == table.c.id).order_by(found.c.rank)


class _has_tokens(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_has_tokens, "postgresql")
def _postgres_match(element: _has_tokens, compiler: SQLCompiler, **options: Any) -> str:
    _, terms, wanted = (compiler.process(clause, **options) for clause in element.clauses)
    query = f"replace(replace({wanted}, ' AND ', ' & '), ' OR ', ' | ')"  # it is written in the syntax of FTS5
    return f"({_VECTOR.format(terms)} @@ to_tsquery('simple'::regconfig, {query}))"


@compiles(_has_tokens, "sqlite")
def _sqlite_match(element: _has_tokens, compiler: SQLCompiler, **options: Any) -> str:
    row_id, _, wanted = (compiler.process(clause, **options) for clause in element.clauses)
    fts = _fts(row_id.partition(".")[0])
    return f"({row_id} IN (SELECT id FROM {fts} WHERE {fts}.terms MATCH {wanted}))"


def word_index(table_name: str, **storage: str) -> Index:
    """Declare it with the table. `storage` has the parameters that its migration sets on Postgres."""
    index = Index(
        f"{table_name}_search", text(_VECTOR.format("terms")), postgresql_using="gin", postgresql_with=storage
    )
    return index.ddl_if(dialect="postgresql")


def creating_word_index(table_name: str, dialect: str) -> list[str]:
    """The statements by which a migration indexes a table, with the rows that it already has."""
    if dialect == "postgresql":
        return [
            f"CREATE INDEX {table_name}_search ON {table_name} USING gin ({_VECTOR.format('terms')})",
        ]
    fts = _fts(table_name)
    add = f"INSERT INTO {fts} (id, terms) VALUES (new.id, new.terms);"
    # Rows are found by id, since VACUUM may change rowids. Another tenant's row with that id has other terms.
    remove = f"""DELETE FROM {fts} WHERE {fts} MATCH 'id:"' || old.id || '"' AND id = old.id AND terms = old.terms;"""
    return [
        f"""CREATE VIRTUAL TABLE {fts} USING fts5(id, terms, tokenize = "ascii tokenchars '_'")""",
        f"INSERT INTO {fts} (id, terms) SELECT id, terms FROM {table_name}",
        f"CREATE TRIGGER {table_name}_indexed AFTER INSERT ON {table_name} BEGIN {add} END",
        f"CREATE TRIGGER {table_name}_unindexed AFTER DELETE ON {table_name} BEGIN {remove} END",
        f"CREATE TRIGGER {table_name}_reindexed AFTER UPDATE OF terms ON {table_name} "
        f"WHEN old.terms <> new.terms BEGIN {remove} {add} END",
    ]


def fts_tables(metadata: MetaData) -> list[str]:
    """The names of SQLite's FTS5 tables."""
    indexed = (t for t in metadata.tables.values() if f"{t.name}_search" in {str(index.name) for index in t.indexes})
    return [_fts(table.name) for table in indexed]


def _fts(table_name: str) -> str:
    """It is not named perdure_…, or Alembic would offer to drop it."""
    return f"fts_{table_name}"
