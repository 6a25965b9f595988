"""An approver, and a change to one."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, ConfigDict, Field

from perdure.ids import Label
from perdure.records import Page, Record
from perdure.requests import Request
from perdure.spec.base import listed
from perdure.spec.identity import Slug

_NOT_IN_ADDRESSES = frozenset(' ,;:<>()[]"\\/')


def _one_address(given: str) -> str:
    """The address goes into a service's URL, where a separator could add a recipient."""
    address = given.strip()
    mailbox, _, domain = address.partition("@")
    is_plain = address.isprintable() and _NOT_IN_ADDRESSES.isdisjoint(address)
    if not (is_plain and mailbox and "." in domain.strip(".") and "@" not in domain):
        raise ValueError("must be one email address, such as ann@example.com")
    return address


class Absence(Request):
    until: AwareDatetime
    substitute: Label
    """This person votes with the absent person's say until then."""


class Approver(Record):
    name: str
    roles: tuple[str, ...]
    """They decide which messages this person gets, and count for their links and their substitute."""
    email: str | None
    away: Absence | None
    """Null again once it has ended."""
    created_at: datetime
    updated_at: datetime
    updated_by: str


class ApproverPage(Page[Approver]):
    total: int
    """How many match, on all pages."""


class ApproverChange(Request):
    """A key that is left out stays as it is, and null clears it."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"roles": ["finance"], "email": "ann@example.com"}]})

    roles: Annotated[tuple[Slug, ...], Field(max_length=100), BeforeValidator(listed)] | None = None
    email: Annotated[str, Field(max_length=254), AfterValidator(_one_address)] | None = None
    away: Absence | None = None
