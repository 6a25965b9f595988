"""What a caller has proved, by whichever means."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from perdure.tenants.principal import Principal
from perdure.text import well_formed

CredentialKind = Literal["key", "token", "cookie", "jwt"]


@dataclass(frozen=True, slots=True)
class Credential:
    kind: CredentialKind
    who: Principal
    expires_at: datetime | None
    key_id: str | None = None
    """The key that it is, or was made from."""
    authority_ends_at: datetime | None = None
    """No key that it makes may last longer. A cookie is its key in a browser, so this is the key's end."""


def new_secret(prefix: str) -> str:
    return f"{prefix}{secrets.token_hex(24)}"


def hash_of(secret: str) -> str:
    """Being long and random, our secrets need no slow hash."""
    return hashlib.sha256(well_formed(secret).encode()).hexdigest()
