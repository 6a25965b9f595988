"""Shows a file to a model a page at a time."""

from perdure.errors import InvalidRequest
from perdure.files.paths import media_type
from perdure.text import Json

PAGE_CHARACTERS = 50_000
OFFSET_PARAMETER: Json = {
    "type": "integer",
    "minimum": 0,
    "description": "The character to start from, to go on with a long file.",
}


def page(path: str, content: bytes, offset: int) -> str:
    if b"\0" in content:
        raise InvalidRequest(f"{path!r} is not UTF-8 text: it is {media_type(path)}, {len(content)} bytes")
    text = content.decode("utf-8-sig", errors="replace")
    if offset > len(text):
        raise InvalidRequest(f"{path!r} has only {len(text)} characters")
    end = offset + PAGE_CHARACTERS
    if end >= len(text):
        return text[offset:]
    return f"{text[offset:end]}\n[{len(text) - end} more characters: read again with offset {end}]"
