"""What a key is exchanged for: a token for one user, a browser's cookie, or a sign-in link. None outlives the key."""

from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import bindparam, insert, select

from perdure.db.scope import Scope
from perdure.db.tables.tenants import keys, tenants, tokens
from perdure.db.transaction import Reader, Transaction
from perdure.errors import Forbidden, NotFound, Unauthenticated
from perdure.ids import is_slug, new_id
from perdure.records import Record
from perdure.tenants.credentials import Credential, hash_of, new_secret
from perdure.tenants.keys import require_usable
from perdure.tenants.principal import Principal
from perdure.text import Json

Kind = Literal["token", "cookie", "link"]
PREFIXES: dict[Kind, str] = {"token": "pdt_", "cookie": "pdc_", "link": "pdl_"}
LINK_SECONDS = 7 * 24 * 3600

_CALLED: dict[Kind, str] = {"token": "token", "cookie": "sign-in", "link": "sign-in link"}
_USED_LINK = "The sign-in link has been used, or is not known. A link works once"
_SWEPT_AT_ONCE = 100
_KEPT_EXPIRED = timedelta(hours=1)  # so that a client is told "expired", and not "unknown"
_BY_HASH = (
    select(
        *tokens.c["tenant", "kind", "key_id", "name", "roles", "user_id", "agents", "metadata"],
        tokens.c.expires_at.label("ends_at"),
        keys.c.name.label("key_name"),
        keys.c.expires_at,
        keys.c.revoked_at,
        tenants.c.suspended_at,
    )
    .join_from(tokens, keys)
    .join(tenants, tenants.c.tenant == tokens.c.tenant)
    .where(tokens.c.hash == bindparam("hash"))
)


class Token(Record):
    id: str
    token: str
    """Send it as `Authorization: Bearer TOKEN`. It is not shown again."""
    name: str
    """The principal, by which its votes are counted."""
    roles: list[str]
    user_id: str | None
    agents: list[str] | None
    """The only agents that it can start. Null if it can start any."""
    metadata: Json
    """What it fixes in the metadata of its runs."""
    expires_at: datetime


async def issue(tx: Transaction, kind: Kind, maker: Credential, who: Principal, seconds: float) -> Token:
    """The caller has checked that `who` is no wider than the maker."""
    if maker.kind != "key":
        raise Forbidden(f"Only a key, sent as Authorization: Bearer KEY, can be exchanged for a {_CALLED[kind]}")
    await _sweep(tx, Scope(who.tenant))
    secret, wanted = new_secret(PREFIXES[kind]), tx.now + timedelta(seconds=seconds)
    token = Token(
        id=new_id("tok"),
        token=secret,
        name=who.name,
        roles=sorted(who.roles),
        user_id=who.user_id,
        agents=None if who.agents is None else sorted(who.agents),
        metadata=dict(who.fixed_metadata),
        expires_at=min(wanted, maker.expires_at or wanted),
    )
    stored = {"tenant": who.tenant, "kind": kind, "hash": hash_of(secret), "key_id": maker.key_id}
    await tx.execute(insert(tokens), token.model_dump(exclude={"token"}) | stored)
    return token


async def verify(reader: Reader, kind: Kind, secret: str) -> Credential:
    row = await reader.first(_BY_HASH, {"hash": hash_of(secret)})
    if row is None or row["kind"] != kind:
        raise Unauthenticated(_USED_LINK if kind == "link" else f"The {_CALLED[kind]} is not known, or has ended")
    if row["ends_at"] <= reader.now:
        raise Unauthenticated(f"The {_CALLED[kind]} has expired")
    require_usable(row, reader.now, f"The key behind this {_CALLED[kind]}")
    via = None if row["name"] == row["key_name"] else row["key_name"]
    roles, has_token = frozenset(row["roles"]), kind == "token"
    agents = frozenset(row["agents"]) if row["agents"] else None
    who = Principal(
        row["tenant"],
        row["name"],
        roles,
        row["user_id"],
        via,
        has_token,
        key_id=row["key_id"],
        agents=agents,
        fixed_metadata=row["metadata"] or {},
    )
    if kind == "link":  # it stands for its key, on the one route that takes it
        return Credential("key", who, row["expires_at"], row["key_id"], row["expires_at"])
    ends_at = min(row["ends_at"], row["expires_at"] or row["ends_at"])
    return Credential(kind, who, ends_at, row["key_id"], row["expires_at"] if kind == "cookie" else ends_at)


async def revoke(tx: Transaction, asker: Credential, token_id: str) -> None:
    """An admin may revoke any token that it can see, and another key those that it made."""
    scope, named = asker.who.scope, (tokens.c.id == token_id) & (tokens.c.kind == "token")
    if not is_slug(token_id) or not (key_id := await tx.scalar(scope.select(tokens, tokens.c.key_id).where(named))):
        raise NotFound("There is no such token. Give its id, which starts with tok_")
    if key_id != asker.key_id:
        asker.who.require("manage")
    await tx.execute(scope.delete(tokens).where(named))


async def sign_in(tx: Transaction, key: Credential, link: str | None, seconds: float) -> Token:
    """Make a cookie. If a link was given for the key, this uses it up."""
    if link and not await tx.execute(Scope(key.who.tenant).delete(tokens).where(tokens.c.hash == hash_of(link))):
        raise Unauthenticated(_USED_LINK)
    return await issue(tx, "cookie", key, key.who, seconds)


async def sign_out(tx: Transaction, cookie: str) -> None:
    """Whoever holds a cookie may end it."""
    if row := await tx.first(_BY_HASH, {"hash": hash_of(cookie)}):
        await tx.execute(Scope(row["tenant"]).delete(tokens).where(tokens.c.hash == hash_of(cookie)))


async def _sweep(tx: Transaction, scope: Scope) -> None:
    """Each new one clears out old ones, so the table needs no job of its own."""
    old = scope.select(tokens, tokens.c.id).where(tokens.c.expires_at < tx.now - _KEPT_EXPIRED)
    if ids := await tx.scalars(old.limit(_SWEPT_AT_ONCE).with_for_update(skip_locked=True)):
        await tx.execute(scope.delete(tokens).where(tokens.c.id.in_(ids)))
