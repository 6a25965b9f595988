"""Who is calling. No answer is cached, so a revoked key stops working at once on every server."""

import hmac
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from starlette.types import Scope

from perdure.api import cookies
from perdure.api.lookups import SharedLookups
from perdure.db.database import Database
from perdure.errors import Unauthenticated
from perdure.spec.identity import operator_keys
from perdure.tenants import keys, tokens
from perdure.tenants.credentials import Credential, hash_of

if TYPE_CHECKING:
    from perdure.tenants.jwts import Jwts

OPERATOR_PATH = "/v1/operator"

_CALLER = "perdure.caller"


@dataclass(frozen=True)
class Presented:
    secret: str = field(repr=False)
    as_cookie: bool = False

    @property
    def is_link(self) -> bool:
        return not self.as_cookie and self.secret.startswith(tokens.PREFIXES["link"])


def presented(scope: Scope) -> Presented:
    """A Bearer header wins. Another scheme may be a proxy's own, so it doesn't hide a cookie."""
    given: list[bytes] = [value for name, value in scope["headers"] if name == b"authorization"]
    words = [value.decode("latin-1").split() for value in given]
    if any(header and header[0].lower() == "bearer" for header in words):
        if len(words) == 1 and len(words[0]) == 2:
            return Presented(words[0][1])
    elif cookie := cookies.sent_with(scope):
        return Presented(cookie, as_cookie=True)
    raise Unauthenticated("Send a key, in one header: Authorization: Bearer KEY")


def is_signin(scope: Scope, method: str) -> bool:
    return bool(scope["method"] == method and scope["path"] == f"{scope['root_path']}/v1/signin")


class Authenticator:
    def __init__(self, database: Database) -> None:
        self._database, settings = database, database.settings
        self._jwts = self._new_jwts() if settings.jwt_providers else None
        self._lookups = SharedLookups(self.identify)
        self._operator_hashes = (
            list(map(hash_of, operator_keys(settings.operator_key))) if settings.operator_key else []
        )

    @property
    def has_operator(self) -> bool:
        return bool(self._operator_hashes)

    async def identify(self, given: Presented) -> Credential:
        """The one place where a secret becomes a principal."""
        if given.as_cookie:
            return await tokens.verify(self._database, "cookie", given.secret)
        if given.secret.startswith(tokens.PREFIXES["token"]):
            return await tokens.verify(self._database, "token", given.secret)
        if given.secret.count(".") == 2:
            return await (self._jwts or self._new_jwts()).verify(self._database, given.secret)
        return await keys.verify(self._database, given.secret)

    def _new_jwts(self) -> "Jwts":
        """Its libraries are slow to import, and many servers have no JWT provider."""
        from perdure.tenants.jwts import Jwts

        return Jwts(self._database.settings.jwt_providers)

    async def caller(self, scope: Scope) -> Credential:
        """Looked up once a request."""
        if _CALLER not in scope:
            given = presented(scope)
            found = await (self._link(scope, given) if given.is_link else self._lookups.get(given))
            cookies.require_named_key(scope, found.key_id)
            if given.as_cookie:
                cookies.require_csrf(scope, given.secret)
            scope[_CALLER] = found
        credential: Credential = scope[_CALLER]
        return credential

    async def _link(self, scope: Scope, given: Presented) -> Credential:
        if not is_signin(scope, "POST"):
            raise Unauthenticated("That is the code of a sign-in link, which only POST /v1/signin takes. Send a key")
        return await tokens.verify(self._database, "link", given.secret)

    def require_operator(self, scope: Scope) -> None:
        given = presented(scope)
        digest = hash_of(given.secret)
        if given.as_cookie or not any(hmac.compare_digest(digest, known) for known in self._operator_hashes):
            raise Unauthenticated("This route takes only the operator's key, PERDURE_OPERATOR_KEY")
