"""Chooses who is told of an approval. A message that asks for a vote goes only to those who can cast one now."""

from dataclasses import dataclass, replace

from perdure.db.scope import Scope
from perdure.db.tables.approvers import approval_people, approvers
from perdure.db.transaction import Transaction
from perdure.policy import directory, voters
from perdure.policy.voters import Directory
from perdure.records import Approval
from perdure.runs import approvals, outbox, rows
from perdure.runs.approval_index import keys_of
from perdure.runs.rows import RunRow
from perdure.tenants.principal import Principal
from perdure.text import Json

_NEW_TURNS = ("approval.stage_opened", "approval.reassigned")
"""To the people whose turn they bring, these are requests. So a notification that wants requests gets them too."""
_ASKING = ("approval.requested", "approval.escalated", *_NEW_TURNS)
MAX_CATCH_UP = 100
"""A new substitute is told of this many waiting approvals, oldest first. The rest are in their inbox."""


@dataclass(frozen=True)
class _Reader:
    hook: Json
    person: Principal


def about(approval: Approval) -> Json:
    """What every event of an approval says of it."""
    fields = {"step", "kind", "tool", "arguments", "summary", "reason", "status", "decision", "expires_at"}
    return {"approval_id": approval.id, **approval.model_dump(mode="json", include=fields)}


async def notify(tx: Transaction, run: RunRow, event_type: str, approval: Approval, data: Json) -> None:
    hooks = await outbox.subscribers(tx, run, event_type)
    if event_type in _NEW_TURNS:
        requests = await outbox.subscribers(tx, run, "approval.requested")
        hooks += [hook for hook in requests if "approver" in hook["audience"] and hook not in hooks]
    elif event_type == "approval.voted" and approval.votes[-1].decision == "edit":
        await _ask_again(tx, run, approval, data, already=hooks)
    personal = [hook for hook in hooks if _is_personal(hook)]
    if shared := [hook for hook in hooks if hook not in personal]:
        await outbox.publish(tx, shared, run, event_type, data)
    if not personal:
        return
    found = await directory.read(tx, run.tenant, [approval])
    for reader in _concerned(await _readers(tx, run.tenant, personal), event_type, approval, tx, found):
        await _tell(tx, reader, run, event_type, data)


async def _ask_again(tx: Transaction, run: RunRow, approval: Approval, data: Json, already: list[Json]) -> None:
    """An edit sets the earlier votes aside. Their voters think that they are done, so they are told."""
    requests = await outbox.subscribers(tx, run, "approval.requested")
    hooks = [hook for hook in requests if _is_personal(hook) and hook not in already]
    if hooks and (earlier := {vote.principal for vote in approval.votes if vote.voided}):
        found = await directory.read(tx, run.tenant, [approval])
        for reader in await _readers(tx, run.tenant, hooks, earlier):
            if voters.can_vote(approval, reader.person, tx.now, found):
                await _tell(tx, reader, run, "approval.voted", data)


async def catch_up(tx: Transaction, tenant: str, name: str, before: Directory) -> None:
    """This person's absence has changed. Send the waiting requests to those who get them now and did not before."""
    after, event_type = await directory.read(tx, tenant, (), name), "approval.requested"
    if before.substitutes.get(name) == after.substitutes.get(name):
        return
    affected = {name, *voters.successors(name, before.substitutes), *voters.successors(name, after.substitutes)}
    for approval_id in await _waiting_for(tx, tenant, name, after):
        approval = await approvals.get(tx, Scope(tenant), approval_id)
        if not (run := await rows.find(tx, tenant, approval.run_id)):
            continue
        if not (hooks := [hook for hook in await outbox.subscribers(tx, run, event_type) if _is_personal(hook)]):
            continue
        readers = await _readers(tx, tenant, hooks, affected)
        now = await directory.read(tx, tenant, [approval], name)
        told = _concerned(readers, event_type, approval, tx, replace(now, substitutes=before.substitutes))
        for reader in _concerned(readers, event_type, approval, tx, now):
            if reader not in told:
                await _tell(tx, reader, run, event_type, about(approval) | {"requested_by": approval.requested_by})


async def _waiting_for(tx: Transaction, tenant: str, name: str, found: Directory) -> list[str]:
    """The approvals that ask for a say which this person holds."""
    owners = {name, *(chain[0] for chain in voters.chains_to(name, found.substitutes))}
    keys = keys_of(owners, {role for owner in owners for role in found.roles.get(owner, ())})
    row = approval_people.c
    query = Scope(tenant).select(approval_people, row.created_at, row.approval_id).distinct()
    query = query.where(row.relation.in_(("asked", "handed")), row.key.in_(keys))
    query = query.where(row.starts_at.is_(None) | (row.starts_at <= tx.now))
    return [each["approval_id"] for each in await tx.all(query.order_by(row.created_at).limit(MAX_CATCH_UP))]


def _is_personal(hook: Json) -> bool:
    return bool(hook["audience"].get("approver") or hook["audience"].get("directory"))


async def _tell(tx: Transaction, reader: _Reader, run: RunRow, event_type: str, data: Json) -> None:
    recipient = {"recipient": reader.person.name} if reader.hook["audience"].get("directory") else {}
    await outbox.publish(tx, [reader.hook], run, event_type, data | recipient)


async def _readers(tx: Transaction, tenant: str, hooks: list[Json], only: set[str] | None = None) -> list[_Reader]:
    readers = []
    for hook in hooks:
        audience = hook["audience"]
        people = [{"user_id": audience["approver"], "roles": audience["roles"]}]
        if audience.get("directory"):
            listed = Scope(tenant).select(approvers, approvers.c.user_id, approvers.c.roles)
            listed = listed if only is None else listed.where(approvers.c.user_id.in_(only))
            people = await tx.all(listed.where(approvers.c.email.is_not(None)).order_by(approvers.c.user_id))
        readers += [_Reader(hook, Principal(tenant, each["user_id"], frozenset(each["roles"]))) for each in people]
    return [reader for reader in readers if only is None or reader.person.name in only]


def _concerned(
    readers: list[_Reader], event_type: str, approval: Approval, tx: Transaction, found: Directory
) -> list[_Reader]:
    if event_type not in _ASKING:
        return [r for r in readers if voters.is_concerned(approval, r.person.name, r.person.roles, tx.now)]
    if event_type == "approval.reassigned":  # the others have been told already
        receiver = approval.reassignments[-1].to
        receivers = {receiver, *voters.successors(receiver, found.substitutes)}
        readers = [reader for reader in readers if reader.person.name in receivers]
    able = [reader for reader in readers if voters.can_vote(approval, reader.person, tx.now, found)]
    # Someone who is away is left in peace, unless nobody who stands in for them can be told.
    present = {reader.person.name for reader in able} - set(found.substitutes)
    return [reader for reader in able if present.isdisjoint(voters.successors(reader.person.name, found.substitutes))]
