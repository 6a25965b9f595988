"""What a person hands to a command: text on standard input, JSON, and files to attach."""

import json
import sys
from pathlib import Path
from typing import Any

from perdure.errors import InvalidRequest, TooLarge
from perdure.files.paths import MAX_FILE_BYTES, mebibytes

STDIN = "-"


def text_of(value: str, option: str, limit: int) -> str:
    """The value itself, or standard input if it is `-`."""
    if value != STDIN:
        return value
    most_bytes = limit * 4
    content = sys.stdin.buffer.read(most_bytes + 1) if sys.stdin else b""
    if len(content) > most_bytes:
        raise TooLarge(f"{option}: standard input is longer than {limit:,} characters")
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n")
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"{option}: standard input is not UTF-8 text, at byte {error.start}") from None


def json_of(value: str, option: str, limit: int) -> Any:
    try:
        return json.loads(text_of(value, option, limit))
    except ValueError as error:
        raise InvalidRequest(f"{option}: this is not JSON: {error}") from None
    except RecursionError:
        raise InvalidRequest(f"{option}: this is nested too deeply") from None


def attachment(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(f"--attach: {path} can't be read: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise TooLarge(f"--attach: {path} is larger than {mebibytes(MAX_FILE_BYTES)}")
    return content
