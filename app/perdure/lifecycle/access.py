"""Who may erase, export and set a period."""

from perdure.errors import Forbidden
from perdure.tenants.principal import Principal, Right


def whole_tenant(who: Principal, right: Right = "manage") -> str:
    """Even one user's erasure changes other people's rows, so a key that is limited to a user won't do."""
    who.require(right)
    if who.user_id is not None:
        raise Forbidden(f"'{who.name}' is limited to one user, and this concerns the whole tenant")
    return who.tenant
