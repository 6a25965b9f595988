"""The tenants themselves."""

from perdure.db.dialects import Upsert
from perdure.db.tables.tenants import tenants
from perdure.db.transaction import Transaction
from perdure.ids import checked_slug
from perdure.tenants.cache import new_revision

DEFAULT_TENANT = "default"

_ENSURE = Upsert(tenants, lambda insert: insert.on_conflict_do_nothing().returning(tenants.c.tenant))


async def ensure_tenant(tx: Transaction, tenant: str) -> bool:
    """Return whether it is new."""
    row = {"tenant": checked_slug(tenant, "The tenant"), "revision": new_revision(), "created_at": tx.now}
    return bool(await tx.first(_ENSURE, row))
