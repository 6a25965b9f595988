"""Signed links, each for one approval and one approver. A link never has a role that the config doesn't still give."""

import base64
import json
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlsplit

from perdure.errors import ConfigError, Forbidden, NotFound
from perdure.settings import Settings
from perdure.spec.config import Config
from perdure.tenants.encryption import Keyring
from perdure.tenants.principal import Principal
from perdure.text import dumps

VIA = "link"
_PURPOSE = "approval links"
_INVALID = "This link is not valid. Check that all of it was copied."


class Link(NamedTuple):
    tenant: str
    approval_id: str
    approver: str
    expires: int
    """In seconds since the epoch."""
    roles: Sequence[str] | None = None
    """Of the entry that sent it. The approver's other entries may be for other agents."""


def require_settings(settings: Settings) -> None:
    Keyring(settings, _PURPOSE)
    _base(settings)


def _base(settings: Settings) -> str:
    base = (settings.public_url or "").strip().rstrip("/")
    try:
        parts = urlsplit(base)
        if parts.scheme in ("http", "https") and parts.hostname and not (parts.query or parts.fragment):
            return base
    except ValueError:
        pass
    raise ConfigError("an approver's links need PERDURE_PUBLIC_URL, such as https://agents.example.com")


def token_of(settings: Settings, link: Link) -> str:
    """Only letters and digits, so that no chat program takes a part of it for markup."""
    claims = base64.b32encode(dumps(link).encode()).decode().rstrip("=").lower()
    return f"{claims}0{Keyring(settings, _PURPOSE).sign(claims)}"  # base32 has no 0


def url_of(settings: Settings, link: Link) -> str:
    return f"{_base(settings)}/links/{token_of(settings, link)}"


def opened(settings: Settings, config: Config, token: str, now: datetime) -> tuple[Principal, str]:
    """Whom the link stands for, and its approval's id."""
    claims, _, signature = token.partition("0")
    if not settings.secret_key or not Keyring(settings, _PURPOSE).has_signed(claims, signature):
        raise NotFound(_INVALID)
    link = Link(*json.loads(base64.b32decode(claims + "=" * (-len(claims) % 8), casefold=True)))
    if now.timestamp() >= link.expires:
        raise Forbidden("This link has expired.", code="link_expired")
    theirs = [
        spec
        for spec in config.notifications
        if spec.approver == link.approver and (not spec.tenants or link.tenant in spec.tenants)
    ]
    if not theirs:
        raise Forbidden("The person whom this link was sent to is no longer an approver.")
    roles = frozenset(role for spec in theirs for role in spec.roles if link.roles is None or role in link.roles)
    return Principal(link.tenant, link.approver, roles, via=VIA), link.approval_id
