"""What every part of a spec shares."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*([smhd]?)")
MAX_SECONDS = 3660 * 86400


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


def _seconds(value: object) -> object:
    if isinstance(value, str):
        if not (match := _DURATION.fullmatch(value.strip().lower())):
            raise ValueError(f"{value!r} is not a duration; write it like 30s, 15m, 4h or 3d")
        return float(match[1]) * _UNITS[match[2] or "s"]
    return value


Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=MAX_SECONDS)]
"""Seconds, written as a number or like `4h`."""
