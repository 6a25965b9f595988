"""The ways in which a secret may be written in a text that quotes it."""

import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

REDACTED = "[secret]"
_SHORTEST = 8  # a shorter value is likely to be part of ordinary text too


def spellings_of(secrets: Iterable[str]) -> list[str]:
    """As each would stand in JSON, a URL or an exception. The longest go first, since one may hold another."""
    found: set[str] = set()
    for secret in secrets:
        if len(value := secret.strip()) >= _SHORTEST:
            raw = value.encode(errors="replace")
            escaped = (json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value))
            found |= {value, quote(raw), quote(raw, safe=""), quote_plus(raw), *(each[1:-1] for each in escaped)}
    return sorted(found, key=len, reverse=True)


def without(spellings: Iterable[str], text: str) -> str:
    for spelling in spellings:
        text = text.replace(spelling, REDACTED)
    return text
