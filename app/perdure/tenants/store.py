"""The tenants themselves."""

from perdure.db.dialects import Upsert
from perdure.db.tables.tenants import tenants
from perdure.db.transaction import Transaction
from perdure.ids import checked_slug

DEFAULT_TENANT = "default"

_ENSURE = Upsert(tenants, lambda insert: insert.on_conflict_do_nothing().returning(tenants.c.tenant))


async def ensure_tenant(tx: Transaction, tenant: str) -> bool:
    """Return whether it is new."""
    return bool(await tx.first(_ENSURE, {"tenant": checked_slug(tenant, "The tenant"), "created_at": tx.now}))
