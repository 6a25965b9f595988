"""The revisions of tenants' settings in the database."""

from perdure.agent_settings.records import AgentSettings
from perdure.db.paging import PagedQuery, checked_limit, counted_to
from perdure.db.scope import Scope
from perdure.db.substrings import has_parts
from perdure.db.tables.agent_settings import agent_settings as table
from perdure.db.transaction import Reader, Row, Transaction
from perdure.records import Page

_IN_FORCE = table.c.replaced_at.is_(None)
_SET_BY_TENANT = {"approvals", "vars", "instructions", "model"}


def _from_row(row: Row) -> AgentSettings:
    return AgentSettings(**row, **row["settings"])


async def all_in_force(reader: Reader, tenant: str) -> dict[str, AgentSettings]:
    """Return the tenant's current settings by agent."""
    return {row["agent"]: _from_row(row) for row in await reader.all(Scope(tenant).select(table).where(_IN_FORCE))}


async def in_force(reader: Reader, tenant: str, agent: str) -> AgentSettings:
    row = await reader.first(Scope(tenant).select(table).where(table.c.agent == agent, _IN_FORCE))
    return _from_row(row) if row else AgentSettings(agent=agent)


async def add(tx: Transaction, tenant: str, settings: AgentSettings) -> None:
    """Make this revision the current one. The caller holds the tenant's lock."""
    current = Scope(tenant).update(table).where(table.c.agent == settings.agent, _IN_FORCE)
    await tx.execute(current.values(replaced_at=tx.now))
    row = settings.model_dump(exclude=_SET_BY_TENANT) | {"settings": settings.model_dump(include=_SET_BY_TENANT)}
    await tx.execute(table.insert(), row | {"tenant": tenant})


async def revisions(
    reader: Reader, tenant: str, agent: str, limit: int, cursor: str | None, q: str | None = None
) -> Page[AgentSettings]:
    """Newest first."""
    query = Scope(tenant).select(table).where(table.c.agent == agent)
    query = query.where(has_parts("q", q, table.c.updated_by, table.c.settings))
    if cursor:
        query = query.where(table.c.revision < counted_to(cursor))
    rows, has_more = await PagedQuery(query, (table.c.revision,), descending=True).read(reader, checked_limit(limit))
    return Page(data=[_from_row(row) for row in rows], next_cursor=str(rows[-1]["revision"]) if has_more else None)
