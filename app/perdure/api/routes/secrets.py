"""A tenant's provider keys and tool secrets. No route gives a value back."""

from pydantic import SecretStr

from perdure.api.dependencies import Caller, Cursor, Limit, Running
from perdure.api.errors import documented
from perdure.api.paging import page_by_name
from perdure.api.routing import api_router
from perdure.db.paging import MAX_LIMIT
from perdure.models.routes import provider_named
from perdure.records import Page
from perdure.requests import Request
from perdure.tenants import secrets
from perdure.tenants.secrets import Secret, SecretKind

router = api_router("secrets")


class SecretValue(Request):
    value: SecretStr


@router.get("/secrets")
async def list_secrets(who: Caller, runtime: Running, limit: Limit = MAX_LIMIT, cursor: Cursor = None) -> Page[Secret]:
    """Their names, and who set each and when."""
    found = await secrets.listed(runtime.database, who)
    return page_by_name({f"{secret.kind}/{secret.name}": secret for secret in found}, limit, cursor)


@router.put("/secrets/{kind}/{name}", responses=documented(409, 413))
async def set_secret(kind: SecretKind, name: str, body: SecretValue, who: Caller, runtime: Running) -> Secret:
    """A `tool` secret is read by `ctx.secret(name)`. A `provider` key pays for the tenant's calls to that provider."""
    who.whole_tenant()
    database, name = runtime.database, provider_named(name, runtime.config.providers) if kind == "provider" else name
    secret = await database.transact(secrets.put, database.settings, who, kind, name, body.value.get_secret_value())
    await runtime.tenants.view(who.tenant)  # so that this process's worker has it at once
    return secret


@router.delete("/secrets/{kind}/{name}", status_code=204, responses=documented(404))
async def delete_secret(kind: SecretKind, name: str, who: Caller, runtime: Running) -> None:
    """`name` is as the list shows it. Without its own key for a provider, a tenant uses the operator's."""
    await runtime.database.transact(secrets.remove, who, kind, name)
    await runtime.tenants.view(who.tenant)
