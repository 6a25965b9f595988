"""A stored file as a response that no browser will run."""

import hashlib
import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import quote

from fastapi import Response

from perdure.api.errors import failure
from perdure.files.store import StoredFile

_ONE_RANGE = re.compile(r"bytes=([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)
_INERT = "default-src 'none'; img-src 'self'; media-src 'self'; style-src 'unsafe-inline'"


def file_response(file: StoredFile, shown: Literal["inline", "attachment"], asked: Mapping[str, str]) -> Response:
    """`asked` are the request's headers."""
    media_type = file.inline_media_type if shown == "inline" else "application/octet-stream"
    content, size = memoryview(file.content), len(file.content)
    headers = {
        "Content-Disposition": _disposition(shown, file.filename),
        # Browsers refuse to show a PDF in a sandbox.
        "Content-Security-Policy": _INERT if media_type == "application/pdf" else f"{_INERT}; sandbox",
        "Cache-Control": "private, no-store",
        "Accept-Ranges": "bytes",
        # A run may rewrite its file between two ranges of one download.
        "ETag": f'"{hashlib.sha1(content, usedforsecurity=False).hexdigest()}"',
    }
    unchanged = asked.get("if-range", headers["ETag"]) == headers["ETag"]
    if not unchanged or (part := _range(asked.get("range", ""), size)) is None:
        return Response(content, 200, headers, media_type)
    if not part:
        message = f"Range: the file has {size} bytes"
        return failure(416, "range_not_satisfiable", message, {"Content-Range": f"bytes */{size}"})
    headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
    return Response(content[part.start : part.stop], 206, headers, media_type)


def _range(header: str, size: int) -> range | None:
    """None for a header that RFC 9110 lets a server ignore: a malformed one, or several ranges."""
    match found.groups() if (found := _ONE_RANGE.fullmatch(header.strip())) else ("", ""):
        case ("", ""):
            return None
        case ("", length):
            return range(max(size - int(length), 0), size)
        case (first, ""):
            return range(int(first), size)
        case (first, last) if int(first) <= int(last):
            return range(int(first), min(int(last) + 1, size))
    return None


def _disposition(shown: str, filename: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", filename)
    exact = "" if plain == filename else f"; filename*=UTF-8''{quote(filename, safe='')}"
    return f'{shown}; filename="{plain}"{exact}'
