"""Names of stored files, and the limits on them."""

import mimetypes
import posixpath
import re

from perdure.errors import InvalidRequest
from perdure.text import printable

MAX_FILE_BYTES = 25 * 1024**2
MAX_WORKSPACE_BYTES = 100 * 1024**2
MAX_WORKSPACE_FILES = 2000
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255

UPLOADS = "uploads"
SKILLS = ".skills"
UPLOAD_ID = re.compile(rf"{UPLOADS}/([0-9a-f]{{32}})")

_UNSAFE = re.compile("[\\\\\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# Built without the system's tables, so that every worker gives the same answer.
_TYPES = mimetypes.MimeTypes()
_NEWER_TYPES = {
    ".md": "text/markdown",
    ".webp": "image/webp",
    ".wav": "audio/wav",
    ".m4a": "audio/mp4",
    ".ogg": "audio/ogg",
    ".flac": "audio/flac",
    ".mkv": "video/x-matroska",
}


def clean_path(path: str) -> str:
    """The one spelling of a path inside a workspace. Raises `InvalidRequest` for one that is not inside."""
    if _UNSAFE.search(path):
        raise InvalidRequest(f"The path '{printable(path[:200])}' has a backslash or a control character in it")
    # /workspace is where a sandboxed process finds itself, so models repeat it.
    clean = posixpath.normpath(re.sub(r"^/workspace(/+|$)", "", path))
    if clean.startswith("/") or clean.split("/")[0] == "..":
        raise InvalidRequest(f"The path {path[:200]!r} is outside the workspace; give a relative one, like out/a.txt")
    if len(clean.encode()) > MAX_PATH_BYTES or any(len(name.encode()) > MAX_NAME_BYTES for name in clean.split("/")):
        raise InvalidRequest(f"A path may take {MAX_PATH_BYTES} bytes, and each name in it {MAX_NAME_BYTES}")
    return clean


def parents(path: str) -> list[str]:
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def media_type(path: str) -> str:
    suffix = posixpath.splitext(path)[1].lower()
    return _NEWER_TYPES.get(suffix) or _TYPES.types_map[True].get(suffix) or "application/octet-stream"


def mebibytes(size: int) -> str:
    return f"{size / 1024**2:g} MiB"
