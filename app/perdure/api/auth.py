"""Who is calling. Nothing is cached, so a revoked key stops working at once on every server."""

from starlette.types import Scope

from perdure.db.transaction import Reader
from perdure.errors import Unauthenticated
from perdure.tenants import keys
from perdure.tenants.principal import Principal

_CALLER = "perdure.caller"


def credential(scope: Scope) -> str:
    given: list[bytes] = [value for name, value in scope["headers"] if name == b"authorization"]
    match given[0].decode("latin-1").split() if len(given) == 1 else None:
        case [scheme, secret] if scheme.lower() == "bearer":
            return secret
    raise Unauthenticated("Send a key, in one header: Authorization: Bearer KEY")


async def identify(reader: Reader, secret: str) -> Principal:
    """The one place where a credential becomes a principal."""
    return await keys.authenticate(reader, secret)


async def caller(reader: Reader, scope: Scope) -> Principal:
    """Looked up once a request."""
    if _CALLER not in scope:
        scope[_CALLER] = await identify(reader, credential(scope))
    who: Principal = scope[_CALLER]
    return who
