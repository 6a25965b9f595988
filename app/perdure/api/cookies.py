"""The cookie that stands for a key in a browser, and the proof that a request by it comes from our own page."""

import hmac
import re

from starlette.datastructures import Headers
from starlette.requests import Request, cookie_parser
from starlette.responses import Response
from starlette.types import Scope

from perdure.errors import Conflict, Forbidden

NAME = "perdure_signin"
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_NAMED_IN_QUERY = re.compile(rb"(?:^|&)signed_in_as=([^&]*)")


def sent_with(scope: Scope) -> str | None:
    """The first, since a browser puts first the one whose path fits best."""
    pairs = (pair for header in Headers(scope=scope).getlist("cookie") for pair in header.split(";"))
    return next((value for pair in pairs if (value := cookie_parser(pair).get(NAME))), None)


def csrf_of(cookie: str) -> str:
    return hmac.digest(cookie.encode(), b"csrf", "sha256").hex()


def require_csrf(scope: Scope, cookie: str) -> None:
    """SameSite alone would let in a page on another port, or on a sibling domain."""
    given = Headers(scope=scope).get("x-csrf-token", "")
    if scope["method"] not in _SAFE_METHODS and not hmac.compare_digest(given.encode(), csrf_of(cookie).encode()):
        message = "With a cookie, this needs the header X-CSRF-Token, holding the `csrf` of GET /v1/me"
        raise Forbidden(message, code="csrf_failed")


def require_named_key(scope: Scope, key_id: str | None) -> None:
    """A browser's tabs share the cookie. A page that names its key is refused once another key has signed in.

    A link can't send a header, so it names the key in its query. That is taken out, since no route expects it.
    """
    named = [value.decode("latin-1") for value in _NAMED_IN_QUERY.findall(scope["query_string"])]
    if named:
        scope["query_string"] = _NAMED_IN_QUERY.sub(b"", scope["query_string"])
    if any(each != key_id for each in (*named, *Headers(scope=scope).getlist("x-signed-in-as"))):
        message = "This browser has signed in with another key since the page was opened"
        raise Conflict(message, code="signin_changed")


def put(request: Request, response: Response, value: str, seconds: int) -> None:
    path = request.scope["root_path"] or "/"
    response.set_cookie(NAME, value, seconds, path=path, secure=_is_https(request), httponly=True, samesite="strict")


def _is_https(request: Request) -> bool:
    """TLS ends at a proxy. A false header could only make the sender's own cookie stricter."""
    signs = (request.scope.get("scheme", ""), *(request.headers.get(h, "") for h in ("x-forwarded-proto", "origin")))
    return any(sign.lower().startswith("https") for sign in signs)
