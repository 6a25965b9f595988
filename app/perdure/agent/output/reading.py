"""Finds the JSON in a model's answer."""

import json
import re
from typing import Any

from perdure.text import plain_json

_FENCE = re.compile(r"```[ \t]*(?:json[c5]?)?", re.IGNORECASE)


def json_in(text: str) -> Any:
    """The whole text, or else what its one code fence holds. Raises `ValueError`, saying what is wrong."""
    text = text.strip().removeprefix("\ufeff")
    try:
        return _decoded(text)
    except ValueError:
        if not (opening := _FENCE.search(text)):
            raise
    inside, closed, _ = text[opening.end() :].rpartition("```")  # the last, since a string may hold a fence
    return _decoded(inside if closed else text[opening.end() :])


def _decoded(text: str) -> Any:
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"it is not one JSON value ({error})") from None
    try:
        return plain_json(value)
    except ValueError as error:
        raise ValueError(f"it {error}") from None
