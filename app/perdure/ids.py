"""Ids that we make, and the rules for those that callers choose."""

import re
import secrets
import time
from typing import Annotated

from pydantic import AfterValidator, Field

from perdure.errors import InvalidRequest
from perdure.text import printable

SLUG_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.:@+-]{0,127}"
_SLUG = re.compile(SLUG_PATTERN)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
MAX_LABEL = 200


def new_id(prefix: str) -> str:
    """Ids sort by time, which keeps inserts at the end of an index."""
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{secrets.token_hex(7)}"


def is_slug(value: str) -> bool:
    return _SLUG.fullmatch(value) is not None


def checked_slug(value: str, what: str) -> str:
    """For names that stand in URLs: tenants, roles and run ids."""
    if not is_slug(value):
        raise InvalidRequest(
            f"{what} '{printable(value[:60])}' must be 1 to 128 letters, digits or any of _ . : @ + -, "
            "and start with a letter or a digit"
        )
    return value


def is_label(value: str) -> bool:
    return 0 < len(value) <= MAX_LABEL and not _UNPRINTABLE.search(value)


def _label(value: str) -> str:
    if not is_label(value):
        raise ValueError("must not contain control characters")
    return value


Label = Annotated[str, Field(min_length=1, max_length=MAX_LABEL), AfterValidator(_label)]
"""A caller's own name for a user, an app or a session."""
