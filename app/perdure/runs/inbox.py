"""Finds approvals: those that a caller reaches, those that they can vote on, and those that have some words."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool
from sqlalchemy import ColumnElement, FromClause, Select, false, func, or_, select, union

from perdure.db.paging import DEFAULT_LIMIT, beyond, checked_limit, newest_first
from perdure.db.scope import Scope
from perdure.db.substrings import has_parts
from perdure.db.tables.approvers import approval_people
from perdure.db.tables.runs import approvals as table
from perdure.db.tables.runs import runs
from perdure.db.transaction import Reader
from perdure.db.words import has_words
from perdure.ids import is_label
from perdure.policy import directory, voters
from perdure.policy.voters import Directory
from perdure.records import Approval, ApprovalKind, ApprovalPage, ApprovalStatus
from perdure.requests import Request
from perdure.runs import approvals
from perdure.runs.approval_index import ANY_APPROVER, ANYONE, keys_of, requester_key
from perdure.tenants.principal import Principal

MAX_TOTAL = 10_000
"""Counting stops here, so that a first page costs the same however many approvals there are."""
MAX_IDS = 100
_MAX_RANGES = 50
_PARTS = {
    "contains": ("summary", "arguments", "tool", "agent", "requested_by", "user_id"),
    "tool_contains": ("tool",),
    "agent_contains": ("agent",),
}

Order = Literal["newest", "oldest"]
Condition = ColumnElement[bool]


class ApprovalFilter(Request):
    status: ApprovalStatus | None = None
    run_id: str | None = None
    """A top-level run's include its sub-agents'."""
    q: str | None = None
    """Only those with all of these words in their arguments or summary."""
    agent: str | None = None
    tool: str | None = None
    kind: ApprovalKind | None = None
    contains: str | None = None
    """Each of these words is part of its summary, arguments, tool, agent, requester or user, in any case."""
    tool_contains: str | None = None
    agent_contains: str | None = None
    ids: Annotated[list[str], Field(max_length=MAX_IDS)] | None = None
    mine: StrictBool = False
    """Only those that the caller can approve now."""
    order: Order = "newest"


async def get(reader: Reader, who: Principal, approval_id: str) -> Approval:
    """A user's token or JWT also reaches the approvals that name its user, though not their runs."""
    who.require("read")
    if not who.is_signed_in_user:
        return await approvals.get(reader, who.scope, approval_id)
    reach = _Caller(reader, who, await directory.read(reader, who.tenant)).reach()
    return await approvals.get(reader, Scope(who.tenant), approval_id, only_if=reach.condition())


async def page(
    reader: Reader,
    who: Principal,
    only: ApprovalFilter,
    limit: int = DEFAULT_LIMIT,
    cursor: str | None = None,
    *,
    queue: str | None = None,
) -> ApprovalPage:
    who.require("read")
    limit, oldest = checked_limit(limit), only.order == "oldest"
    conditions = _conditions(who.tenant, only, queue)
    if who.user_id is not None and not who.is_signed_in_user:
        conditions.append(table.c.user_id == who.user_id)
    ranges = await _ranges(reader, who, only)
    if only.status and not (only.mine and only.status == "pending"):  # what one can vote on is pending
        conditions.append(approvals.has_status(only.status, reader.now))
    if ranges and (only.q or only.run_id or only.ids):  # these narrow the search more than the caller's ranges do
        conditions, ranges = [*conditions, ranges.condition()], None

    query = Scope(who.tenant).select(table, *approvals.COLUMNS)
    if ranges:
        query = query.where(table.c.id.in_(ranges.ids(conditions, limit + 1, cursor, oldest=oldest)))
        counted = ranges.ids(conditions, MAX_TOTAL + 1)
    else:
        query = query.where(*conditions)
        counted = query.with_only_columns(table.c.id).limit(MAX_TOTAL + 1)
    rows, next_cursor = await newest_first(reader, table, query, limit, cursor, reverse=oldest)
    total = (
        await reader.scalar(select(func.count()).select_from(counted.subquery()))
        if cursor or next_cursor
        else len(rows)
    )
    return ApprovalPage(
        data=await approvals.shown(reader, who.tenant, [approvals.from_row(row, reader.now) for row in rows]),
        next_cursor=next_cursor,
        total=min(total, MAX_TOTAL),
        total_is_exact=total <= MAX_TOTAL,
    )


async def pending_in_reach(reader: Reader, who: Principal) -> Select[Any]:
    """The ids of a signed-in user's own approvals, and of the pending ones in which they have a part."""
    return _Caller(reader, who, await directory.read(reader, who.tenant)).reach(pending=True).ids([], MAX_TOTAL)


def _conditions(tenant: str, only: ApprovalFilter, queue: str | None) -> list[Condition]:
    exact = {name: value for name in ("run_id", "agent", "tool", "kind") if (value := getattr(only, name)) is not None}
    if not all(map(is_label, exact.values())):
        return [false()]
    conditions = [table.c[name] == value for name, value in exact.items() if name != "run_id"]
    if only.run_id:
        conditions.append((table.c.run_id == only.run_id) | (table.c.root_id == only.run_id))
    if only.q and only.q.strip():
        conditions.append(has_words(table, tenant, only.q))
    conditions += [
        has_parts(name, typed, *table.c[of]) for name, of in _PARTS.items() if (typed := getattr(only, name))
    ]
    if only.ids is not None:
        conditions.append(table.c.id.in_(list(filter(is_label, only.ids))))
    if queue is not None:
        its_run = Scope(tenant).select(runs, runs.c.queue).where(runs.c.id == table.c.root_id)
        conditions.append(its_run.scalar_subquery() == queue)
    return conditions


async def _ranges(reader: Reader, who: Principal, only: ApprovalFilter) -> "_Ranges | None":
    """None if the filters alone say which approvals the caller gets."""
    if not only.mine and not who.is_signed_in_user:
        return None
    caller = _Caller(reader, who, await directory.read(reader, who.tenant))
    return await caller.votable() if only.mine else caller.reach(pending=only.status == "pending")


class _Ranges:
    """A set of approvals, as a union of index ranges. Each is in order of time, so a page reads only its start."""

    def __init__(self, tenant: str) -> None:
        self.people = approval_people.alias()
        self._scope = Scope(tenant)
        self.of_people: list[Condition] = []
        """Conditions on `people`."""
        self.of_approvals: list[Condition] = []

    def condition(self) -> Condition:
        """The same set, as a test of one approval."""
        its_rows = select(self.people.c.key).where(self._ours(), self._is_its_row(), or_(false(), *self.of_people))
        return or_(its_rows.correlate(table).exists(), *self.of_approvals)

    def ids(
        self, conditions: Sequence[Condition], limit: int, cursor: str | None = None, *, oldest: bool = False
    ) -> Select[Any]:
        """Enough ids to include the first `limit` that meet the conditions."""

        def start(query: Select[Any], created_at: Any, id: Any) -> Select[Any]:
            order = (created_at, id) if oldest else (created_at.desc(), id.desc())
            query = query.where(beyond(cursor, created_at, id, reverse=oldest)) if cursor else query
            return select(query.order_by(*order).limit(limit).subquery())

        people, starts = self.people, []
        source: FromClause = (
            people.join(table, self._is_its_row() & self._scope.covers(table)) if conditions else people
        )
        for each in self.of_people if len(self.of_people) <= _MAX_RANGES else [or_(*self.of_people)]:
            query = select(people.c.approval_id).select_from(source).where(self._ours(), each)
            if len(self.of_people) > _MAX_RANGES:  # two keys may lead to one approval
                query = query.group_by(people.c.created_at, people.c.approval_id)
            starts.append(start(query.where(*conditions), people.c.created_at, people.c.approval_id))
        for each in self.of_approvals:
            query = self._scope.select(table, table.c.id).where(each, *conditions).correlate(None)
            starts.append(start(query, table.c.created_at, table.c.id))
        return select(union(*starts).subquery())

    def _ours(self) -> Condition:
        return self.people.c.tenant == self._scope.tenant

    def _is_its_row(self) -> Condition:
        return self.people.c.approval_id == table.c.id


class _Caller:
    """Says in terms of the index what `policy/voters.py` says of one approval. A property test compares the two."""

    def __init__(self, reader: Reader, who: Principal, found: Directory) -> None:
        self._reader, self._who, self._directory, self._now = reader, who, found, reader.now

    def reach(self, *, pending: bool = False) -> _Ranges:
        """A signed-in user sees their own runs' approvals, those that name them, and those they stand in for."""
        ranges, user = _Ranges(self._who.tenant), str(self._who.user_id)
        ranges.of_approvals.append(table.c.user_id == user)
        for relation in ("named",) if pending else ("named", "was_named"):
            ranges.of_people += [self._row(ranges, relation, key) for key in self._named_as()]
        for absent, *_ in voters.chains_to(user, self._directory.substitutes):
            ranges.of_people += [self._row(ranges, "asked", k) for k in self._keys_of(absent) if k != ANY_APPROVER]
            ranges.of_people.append(self._row(ranges, "handed", *keys_of([absent])))
        return ranges

    async def votable(self) -> _Ranges:
        """What the caller can approve now."""
        who = self._who
        if not who.may("decide"):
            nothing = _Ranges(who.tenant)
            nothing.of_approvals.append(false())
            return nothing
        handed = await self._handed()
        if not who.is_signed_in_user:
            return self._asked(handed)
        if who.name != who.user_id:  # the token votes under its key's name, but reaches only what its user does
            ranges = self.reach(pending=True)
            return self._narrowed(ranges, self._asked(handed))
        # A gate that names the user lets them reach its approval. One that takes anyone's vote does not.
        ranges, open_to_all = self._asked(handed, without=(ANYONE, ANY_APPROVER)), _Ranges(who.tenant)
        open_to_all.people = ranges.people
        open_to_all.of_approvals.append((table.c.user_id == who.user_id) & approvals.has_status("pending", self._now))
        open_to_all.of_people += [self._row(ranges, "named_open", key) for key in self._named_as()]
        self._narrowed(open_to_all, self._asked([]))
        ranges.of_people += open_to_all.of_people
        ranges.of_approvals += open_to_all.of_approvals
        return ranges

    def _narrowed(self, ranges: _Ranges, to: _Ranges) -> _Ranges:
        """Keep in the first set only what is in the second too."""
        ranges.of_approvals = [each & to.condition() for each in ranges.of_approvals]
        same = table.c.tenant == self._who.tenant, table.c.id == ranges.people.c.approval_id
        is_in = select(table.c.id).where(*same, to.condition()).correlate(ranges.people).exists()
        ranges.of_people = [each & is_in for each in ranges.of_people]
        return ranges

    def _asked(self, handed: list[str], without: Sequence[str] = ()) -> _Ranges:
        who, ranges = self._who, _Ranges(self._who.tenant)
        people = ranges.people
        is_unexpired = people.c.expires_at.is_(None) | (people.c.expires_at > self._now)
        says: dict[tuple[str, ...], list[str]] = {(who.name,): [ANYONE, *keys_of([who.name], who.roles)]}
        says |= {chain: self._keys_of(chain[0]) for chain in voters.chains_to(who.name, self._directory.substitutes)}
        for chain, keys in says.items():
            bars, names = approval_people.alias(), keys_of(chain)
            names += [requester_key(who.user_id)] if who.user_id else []
            same = bars.c.tenant == who.tenant, bars.c.approval_id == people.c.approval_id
            barred = select(bars.c.key).where(*same, bars.c.relation == "barred", bars.c.key.in_(names))
            is_free = ~barred.correlate(people).exists()
            ranges.of_people += [
                self._row(ranges, "asked", k) & is_unexpired & is_free for k in keys if k not in without
            ]
        if handed:
            ranges.of_approvals.append(table.c.id.in_(handed))
        return ranges

    async def _handed(self) -> list[str]:
        """Reassignments are few and their rules are many, so each approval that was handed to the caller is tried."""
        who, ranges = self._who, _Ranges(self._who.tenant)
        names = [who.name, *(chain[0] for chain in voters.chains_to(who.name, self._directory.substitutes))]
        ranges.of_people += [self._row(ranges, "handed", key) for key in keys_of(names)]
        found = await approvals.outlines(self._reader, who.tenant, ranges.ids([], MAX_TOTAL + 1))
        if not found:
            return []
        with_roles = await directory.read(self._reader, who.tenant, found)
        return [approval.id for approval in found if voters.can_vote(approval, who, self._now, with_roles)]

    def _named_as(self) -> list[str]:
        return [key for key in keys_of([str(self._who.user_id)], self._who.roles) if key != ANY_APPROVER]

    def _keys_of(self, absent: str) -> list[str]:
        return keys_of([absent], self._directory.roles.get(absent, ()))

    def _row(self, ranges: _Ranges, relation: str, key: str) -> Condition:
        row = ranges.people.c
        return (row.relation == relation) & (row.key == key) & (row.starts_at.is_(None) | (row.starts_at <= self._now))
