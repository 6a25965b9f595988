"""A named person or program in a tenant, and what its roles allow."""

from dataclasses import dataclass
from typing import Literal

from perdure.db.scope import Scope
from perdure.errors import Forbidden

Right = Literal["read", "run", "decide", "manage"]

_ROLES_WITH: dict[Right, tuple[str, ...]] = {
    "read": ("viewer", "runner", "approver", "admin"),
    "run": ("runner", "admin"),
    "decide": ("approver", "admin"),
    "manage": ("admin",),
}


@dataclass(frozen=True, slots=True)
class Principal:
    tenant: str
    name: str
    roles: frozenset[str]
    user_id: str | None = None
    """If set, it sees only this user's data."""
    via: str | None = None
    """The backend that acts on its behalf."""

    @property
    def scope(self) -> Scope:
        return Scope(self.tenant, self.user_id)

    def may(self, right: Right) -> bool:
        return not self.roles.isdisjoint(_ROLES_WITH[right])

    def require(self, right: Right) -> None:
        if not self.may(right):
            raise Forbidden(f"'{self.name}' needs one of these roles for this: {', '.join(_ROLES_WITH[right])}")
