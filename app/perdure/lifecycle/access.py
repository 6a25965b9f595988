"""Who may erase, export and set a period."""

from perdure.tenants.principal import Principal, Right


def whole_tenant(who: Principal, right: Right = "manage") -> str:
    """Even one user's erasure changes other people's rows, so a key that is limited to a user won't do."""
    return who.whole_tenant(right)
