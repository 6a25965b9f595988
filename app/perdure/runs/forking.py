"""Starts a fork: a new run that begins with copies of an ended run's steps."""

from collections.abc import Mapping, Sequence

from perdure.db.transaction import Reader, Rerun, Transaction
from perdure.errors import Conflict
from perdure.files.rows import Owner, copy_workspace
from perdure.ids import new_id
from perdure.requests import ForkRequest
from perdure.runs import audit, families, journal, rows, sessions, transitions, versions
from perdure.runs.families import FORK, FORKED, LEFT_TO
from perdure.runs.fork_steps import kept_steps
from perdure.runs.quotas import hold_queue, require_room
from perdure.runs.rows import RunRow
from perdure.runs.step_types import CallStep, JournalStep, NoteStep
from perdure.runs.submitting import chosen_run_id
from perdure.spec.definition import Definition
from perdure.tenants.budget import require_budget
from perdure.tenants.limits import TenantLimits, get_limits
from perdure.tenants.principal import Principal
from perdure.text import digest


async def fork(
    tx: Transaction,
    who: Principal,
    run_id: str,
    request: ForkRequest,
    current: Definition | None = None,
    idempotency_key: str | None = None,
) -> tuple[RunRow, bool]:
    """Return the fork, and whether this made it. `current` is today's definition, if the request asks for that."""
    who.require("run")
    seen = await rows.get(tx, who.scope, run_id)
    require_allowed(who, seen)
    limits = await get_limits(tx, seen.tenant)
    limits.require_active()
    await hold_queue(tx, seen.tenant, limits)
    await sessions.lock(tx, seen)  # a resume and a rollback take the same locks, so they come before or after
    source = await rows.lock(tx, seen.tenant, seen.id, seen.id)
    run = _new_run(tx, source, chosen_run_id(who, None, idempotency_key) or new_id("run"), current)
    if idempotency_key is not None:
        run.request_hash = digest([source.id, request.model_dump(mode="json"), request.has_result])
        if earlier := await rows.find(tx, run.tenant, run.id):
            if earlier.request_hash != run.request_hash:
                raise Conflict("That idempotency key was used for another request", code="idempotency_conflict")
            return earlier, False
    kept, owners = await plan(tx, who, source, request, limits, current)
    if current:
        await versions.store(tx, run.tenant, current)
    await _create(tx, source, run, kept, {seq: id for seq, id in owners.items() if id != source.id})
    taken_over = {seq: run.id for seq, id in owners.items() if id == source.id}
    forks = [*source.options.get(FORKED, ()), run.id]
    options = source.options | {FORKED: forks, LEFT_TO: source.options.get(LEFT_TO, {}) | taken_over}
    await transitions.mark_forked(tx, source, str(run.family_id), options)
    content = {"fork": run.id, "from_step": request.from_step, "definition": request.definition, "version": run.version}
    content |= {"result": request.result} if request.has_result else {}
    await audit.append(tx, source, None, "run.forked", content, actor=who.name, via=who.via)
    return run, True


def require_allowed(who: Principal, run: RunRow) -> None:
    who.whole_tenant("run")  # otherwise a customer could choose what the agent's tools have said
    who.require_start(run.agent, run.metadata)
    if run.parent_id:
        raise Conflict(f"{run.id} is a sub-agent's run; fork {run.root_id} instead", code="not_top_level")


async def plan(
    reader: Reader,
    who: Principal,
    source: RunRow,
    request: ForkRequest,
    limits: TenantLimits,
    current: Definition | None = None,
) -> tuple[list[JournalStep], dict[str, str]]:
    """Return the steps that the fork keeps and the owners of their writes, or raise why it can't be made."""
    family = (
        await families.members(reader, source.tenant, source.family_id) if source.family_id else {source.id: source}
    )
    await _require_forkable(reader, source, family, current)
    kept = kept_steps(source.id, await journal.read(reader, source), request, reader.now)
    calls = [step for step in kept if isinstance(step, CallStep)]
    if any(step.seq == request.from_step and step.approval_id for step in calls):
        who.require("decide")  # its result takes the place of a person's decision
    owners = await _owners_of_writes(reader, source, family, calls)
    await require_budget(reader, source.tenant, limits)
    await require_room(reader, source.tenant, limits)
    return kept, owners


async def _require_forkable(
    reader: Reader, run: RunRow, family: Mapping[str, RunRow], current: Definition | None
) -> None:
    if not run.ended:
        raise Conflict(f"Run {run.id} is {run.status}. Cancel it, or wait for its end", code="run_not_ended")
    if run.rollback_of:
        raise Conflict(f"{run.id} is a rollback, which can't be forked", code="is_rollback")
    if await sessions.is_being_erased(reader, run):
        raise Conflict(f"Run {run.id} is being erased", code="being_erased")
    families.require_whole(family)
    pinned = await versions.stored_spec(reader, run)
    if pinned.get("graph"):
        why = "its state is in LangGraph's checkpoints, which don't line up with its steps"
        raise Conflict(f"Run {run.id} is a graph's, and can't be forked: {why}", code="not_forkable")
    if current and (current.spec.graph or bool(current.spec.workflow) != bool(pinned.get("workflow"))):
        message = f"{run.agent} is now another kind of agent, which can't go on from the steps of run {run.id}"
        raise Conflict(message, code="not_forkable")


async def _owners_of_writes(
    reader: Reader, source: RunRow, family: Mapping[str, RunRow], calls: Sequence[CallStep]
) -> dict[str, str]:
    """By place, the run that may now undo each kept write or sub-agent. A fork must not build on an undone write."""
    owners: dict[str, str] = {}
    for step in calls:
        if step.may_have_taken_effect or step.child_run_id or step.kind == "rollback":
            owner = source
            while other := family.get(owner.options.get(LEFT_TO, {}).get(str(step.seq))):
                owner = other
            owners[str(step.seq)] = owner.id
    for id, steps in (await journal.read_many(reader, source.tenant, sorted(set(owners.values())))).items():
        if family[id].rolled_back_by or any(step.kind == "rollback" for step in steps):
            first = min(int(seq) for seq, owner_id in owners.items() if owner_id == id)
            raise Conflict(
                f"Run {id} has been rolled back, so a fork can't keep step {first}. "
                f"Fork from step {first} with no result, or from an earlier step",
                code="rolled_back",
            )
    return owners


def _new_run(tx: Transaction, source: RunRow, run_id: str, current: Definition | None) -> RunRow:
    """It keeps `started_by`, so that whoever asked for the work still can't approve it where a gate forbids that."""
    return RunRow(
        tenant=source.tenant,
        id=run_id,
        root_id=run_id,
        queue=source.queue,
        priority=source.priority,
        agent=source.agent,
        version=current.version if current else source.version,
        variant=current.variant if current else source.variant,
        app_id=source.app_id,
        user_id=source.user_id,
        session_id=new_id("ses"),
        started_by=source.started_by,
        ready_at=tx.now,
        created_at=tx.now,
        options={name: value for name, value in source.options.items() if name not in (FORKED, LEFT_TO)},
        metadata=source.metadata,
        input=source.input,
        epoch=tx.epoch.number,
        first_epoch=source.first_epoch,
        forked_from=source.id,
        family_id=source.family_id or new_id("fam"),
    )


async def _create(
    tx: Transaction, source: RunRow, run: RunRow, kept: list[JournalStep], left_to: dict[str, str]
) -> None:
    run.options[LEFT_TO] = left_to
    run.options[FORK] = {
        "family": run.family_id,
        "children": [step.child_run_id for step in kept if isinstance(step, CallStep) and step.child_run_id],
        "sessions": [*await sessions.forked_from(tx, source), [source.session_id, source.position]],
    }
    if kept:
        run.revision = 1  # a worker reads no journal at revision 0
        run.allowance = {"seq": max(step.seq for step in kept if not isinstance(step, NoteStep))}
    await sessions.join(tx, run, first_position=source.position or 1)
    if not await transitions.create(tx, run):
        raise Rerun
    await journal.write(tx, run, kept)
    await copy_workspace(tx, _owner(source), source.position or 1, _owner(run))


def _owner(run: RunRow) -> Owner:
    return Owner(run.tenant, run.user_id, run.app_id, run.session_id, run.id)
