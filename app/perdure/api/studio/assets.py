"""Studio's files as responses, each with the policy that a browser must hold it to."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from starlette.responses import Response

from perdure.errors import ConfigError

# Not from `mimetypes`, which believes the machine: some call a script plain text, and a browser then refuses it.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
_ALWAYS = "default-src 'none'; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'"
_STRICT = (
    f"{_ALWAYS}; script-src 'self'; style-src 'self'; img-src 'self' data:; media-src 'self' data:; "
    "form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_CUSTOM = (
    f"{_ALWAYS}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "media-src 'self' data: blob:; font-src data:; form-action 'self'"
)


@dataclass(frozen=True)
class Asset:
    content: bytes
    media_type: str
    policy: str

    @cached_property
    def _etag(self) -> str:
        return f'"{hashlib.sha256(self.content).hexdigest()[:32]}"'

    def response(self, asked: Mapping[str, str]) -> Response:
        """`asked` are the request's headers."""
        headers = {
            "Content-Security-Policy": self.policy,
            "Cross-Origin-Opener-Policy": "same-origin",
            "Referrer-Policy": "same-origin",
            "Cache-Control": "no-cache",  # so that modules of two versions never meet
            "ETag": self._etag,
        }
        if self._etag in asked.get("if-none-match", ""):
            return Response(None, 304, headers)
        return Response(self.content, 200, headers, self.media_type)


def bundled(folder: Path) -> dict[str, Asset]:
    return {
        path.relative_to(folder).as_posix(): Asset(path.read_bytes(), _MEDIA_TYPES[path.suffix], _STRICT)
        for path in folder.rglob("*")
        if path.suffix in _MEDIA_TYPES
    }


def custom_page(path: Path) -> Asset:
    """Read for each visit, so that its author sees an edit on reloading."""
    try:
        return Asset(path.read_bytes(), "text/html", _CUSTOM)
    except OSError as error:
        raise ConfigError(f"studio.custom_ui: can't read {path}: {error.strerror}") from None
