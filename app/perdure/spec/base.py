"""What every part of a spec shares."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*([smhd]?)")
MAX_SECONDS = 3660 * 86400


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)


class Section(Spec):
    """A part of a file. A key with nothing after it counts as left out, as when its items are commented out."""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


def listed(value: object) -> object:
    """One item may be written without its list."""
    return [value] if isinstance(value, str) else value


def any_case(value: object) -> object:
    """For a keyword."""
    return value.strip().lower() if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]


def _seconds(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a duration, like 30s, 15m, 4h or 3d")
    if isinstance(value, str):
        if not (match := _DURATION.fullmatch(value.strip().lower())):
            raise ValueError(f"{value!r} is not a duration; write it like 30s, 15m, 4h or 3d")
        return float(match[1]) * _UNITS[match[2] or "s"]
    return value


Duration = Annotated[
    float,
    BeforeValidator(_seconds),
    Field(gt=0, le=MAX_SECONDS),  # after the validator, so that a field's own bounds are added to these
    WithJsonSchema({"anyOf": [{"type": "number", "exclusiveMinimum": 0}, {"type": "string"}]}),
]
"""Seconds, written as a number or like `4h`."""
