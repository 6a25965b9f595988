"""`agent.approvers`: the tenant's directory of approvers, and the options of the inbox."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypedDict, Unpack

from perdure.approvers import service
from perdure.approvers.records import Absence, Approver, ApproverChange
from perdure.errors import InvalidRequest
from perdure.library.engine import Engine
from perdure.library.options import Acting, refuse_unknown
from perdure.library.paging import gathered
from perdure.records import ApprovalKind
from perdure.requests import checked
from perdure.runs.inbox import Order
from perdure.tenants.principal import Principal
from perdure.text import Json


class InboxOptions(Acting, total=False):
    q: str
    agent: str
    tool: str
    kind: ApprovalKind
    contains: str
    tool_contains: str
    agent_contains: str
    ids: list[str]
    run_id: str
    mine: bool
    order: Order


class ApproverChanges(TypedDict, total=False):
    roles: Sequence[str] | None
    email: str | None
    away: Absence | Json | None


class AgentApprovers:
    def __init__(self, engine: Callable[[], Awaitable[Engine]], who: Principal) -> None:
        self._engine, self._who = engine, who

    async def set(self, name: str, **changes: Unpack[ApproverChanges]) -> Approver:
        """Add or change an approver. What is left out stays as it is, and None clears it."""
        refuse_unknown(changes, ApproverChanges.__annotations__)
        change = checked(ApproverChange, **changes)
        return await (await self._engine()).database.transact(service.put, self._who, _name(name), change)

    async def get(self, name: str) -> Approver:
        return await service.get((await self._engine()).database, self._who, _name(name))

    async def list(self, *, q: str | None = None, away: bool | None = None) -> list[Approver]:
        """Newest first."""
        database = (await self._engine()).database
        return await gathered(lambda *page: service.list_approvers(database, self._who, *page, q=q, away=away))

    async def delete(self, name: str) -> None:
        await (await self._engine()).database.transact(service.delete, self._who, _name(name))


def _name(name: object) -> str:
    if not isinstance(name, str):
        raise InvalidRequest(f"name: give the approver's name, not a {type(name).__name__}")
    return name
