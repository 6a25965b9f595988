"""JSON and text that are safe to store and to send, whatever a model or a tool produced."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")
MAX_DEPTH = 64

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no database or provider accepts."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Show control characters as escapes, so that the text can't steer a terminal or break a text column."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), well_formed(text))


def dumps(value: Any) -> str:
    """Compact JSON. A NUL becomes an escape, so the result fits any text column."""
    return well_formed(_encode(value))


def printable_json(value: Any) -> str:
    """`dumps`, for output that may reach a terminal. Control characters become JSON's own escapes."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", dumps(value))


def decoded(content: bytes, encoding: str | None = None) -> str:
    """A user's bytes as text: UTF-8, or the UTF-16 or UTF-32 that their start shows, unless `encoding` names another.

    Raises ValueError, naming the line, for other bytes. They fit many code pages, and a guess could change the text.
    """
    try:
        return content.decode(encoding or json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line}: is not {encoding or error.encoding.upper()}, so its encoding is unknown; "
            'save the file as UTF-8 (in Excel, as "CSV UTF-8")'
        ) from None


def as_stored(value: T) -> T:
    """The value as it will read back from the database, so that a first pass and a replay see the same."""
    stored: T = json.loads(dumps(value))
    return stored


def digest(value: Any) -> str:
    """A content hash that ignores the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:32]


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (containers := {id(v): v for v in level if isinstance(v, dict | list | tuple)}.values()):
            return False
        level = [item for v in containers for item in (v.values() if isinstance(v, dict) else v)]
    return True


def plain_json(value: T) -> T:
    """`as_stored`, for values from outside. Raises ValueError, saying why, for one that can't be kept."""
    if is_too_deep(value):
        raise ValueError(f"is nested more than {MAX_DEPTH} levels deep")
    try:
        return as_stored(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"is not plain JSON: {error}") from None


def as_json(value: object) -> Any:
    """A Python value as plain JSON, equal for equal values. Raises ValueError, saying why, for one that has no JSON."""
    if type(value) in (int, bool) or value is None or (type(value) is str and value.isascii()):
        return value
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    try:
        return plain_json(to_jsonable_python(_in_one_form(value)))
    except (PydanticSerializationError, RecursionError, UnicodeDecodeError) as error:
        raise ValueError(f"is not JSON ({error}). Use text, numbers, lists, dicts or a pydantic model") from None


def _in_one_form(value: Any) -> Any:
    """A set's order differs between processes."""
    if isinstance(value, dict):
        return {key: _in_one_form(item) for key, item in value.items()}
    if isinstance(value, set | frozenset | list | tuple):
        return list(map(_in_one_form, value if isinstance(value, list | tuple) else sorted(value, key=repr)))
    if isinstance(value, Iterator):  # reading it would use it up
        raise ValueError("is an iterator. Make a list of it first")
    return value


def plain_json_within(limit: int, value: T) -> T:
    """`plain_json`, of at most this many characters."""
    value = plain_json(value)
    if len(value if isinstance(value, str) else dumps(value)) > limit:
        raise ValueError(f"is longer than {limit:,} characters")
    return value


def same_json(one: object, other: object) -> bool:
    """Compare as JSON, in which 5 is 5.0 but, unlike in Python, 1 is not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_json, one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def excerpt(text: str, limit: int) -> str:
    """The start of a text, as one line that any text column can hold."""
    return shortened(printable(" ".join(text[: limit * 8].split())), limit)


def text_of(content: object) -> str:
    """The text of a run's input or output. Files are left out, and any other JSON becomes its text."""
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        return " ".join(str(part["text"]) for part in content if "text" in part)
    return content if isinstance(content, str) else "" if content is None else dumps(content)
