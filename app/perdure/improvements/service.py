"""What people do with improvements. They concern a whole tenant, so a key that is limited to one user has no part."""

from collections.abc import Sequence
from typing import Literal, get_args

from perdure.catalog.choices import begin_change
from perdure.catalog.learnings import learnings_in
from perdure.db.database import Database
from perdure.db.paging import DEFAULT_LIMIT, MAX_LIMIT
from perdure.db.transaction import Reader, Transaction
from perdure.errors import Conflict, InvalidRequest
from perdure.improvements import jsonl, store
from perdure.improvements.records import Imported, Improvement, ImprovementStatus
from perdure.improvements.store import Sighting
from perdure.records import Page
from perdure.runs import rows
from perdure.runs.versions import Versions
from perdure.spec.memory import skill_key
from perdure.tenants.principal import Principal
from perdure.tenants.store import ensure_tenant

Verdict = Literal["accept", "dismiss", "withdraw"]
MAX_CHARACTERS_FOR_A_SKILL = 100_000
_LEADS_TO: dict[Verdict, ImprovementStatus] = {"accept": "accepted", "dismiss": "dismissed", "withdraw": "proposed"}


async def list_improvements(
    reader: Reader,
    who: Principal,
    status: ImprovementStatus | None = None,
    skill: str | None = None,
    limit: int = DEFAULT_LIMIT,
    cursor: str | None = None,
    contains: str | None = None,
) -> Page[Improvement]:
    """Newest first."""
    who.whole_tenant("read")
    return await store.page(reader, who.tenant, _statuses(status), skill, limit, cursor, contains)


async def get_improvement(reader: Reader, who: Principal, id: str) -> Improvement:
    who.whole_tenant("read")
    return await store.get(reader, who.tenant, id)


async def judge(tx: Transaction, who: Principal, id: str, verdict: Verdict) -> Improvement:
    """It holds from the tenant's next run on. Saying the same again changes nothing."""
    who.whole_tenant("decide")
    await begin_change(tx, who.tenant)
    improvement = await store.get(tx, who.tenant, id)
    if improvement.status == _LEADS_TO[verdict]:
        return improvement
    if verdict == "withdraw" and improvement.status != "accepted":
        raise Conflict(f"Only an accepted improvement can be withdrawn, and {id} is {improvement.status}")
    if verdict == "accept":
        skill, lengths = skill_key(improvement.skill), await store.accepted_lengths(tx, who.tenant)
        taken = sum(size for name, size in lengths if skill_key(name) == skill)
        if taken + len(improvement.learning) > MAX_CHARACTERS_FOR_A_SKILL:
            raise Conflict(f"A skill's learnings may have {MAX_CHARACTERS_FOR_A_SKILL:,} characters; withdraw some")
    await store.set_status(tx, who.tenant, id, _LEADS_TO[verdict], who.name)
    return await store.get(tx, who.tenant, id)


async def used_by(database: Database, who: Principal, run_id: str) -> Page[Improvement]:
    """Those in the prompts of the run and its sub-agents, each as it stands now."""
    who.whole_tenant("read")
    run, versions = await rows.get(database, who.scope, run_id), Versions(database)
    pinned = dict.fromkeys(each.version for each in (run, *await rows.descendants(database, run)))
    ids = [id for version in pinned for id in learnings_in((await versions.get(who.tenant, version)).prompt)]
    found = {each.id: each for each in await store.several(database, who.tenant, ids)}
    return Page(data=[found[id] for id in dict.fromkeys(ids) if id in found])


async def import_file(database: Database, who: Principal, content: bytes) -> Imported:
    """Each new signal is proposed. A file with a bad line changes nothing."""
    who.whole_tenant("manage")
    return await database.transact(_import, who.tenant, jsonl.read(content))


async def export_file(
    reader: Reader, who: Principal, status: ImprovementStatus | None = None, skill: str | None = None
) -> str:
    """Oldest first. With no status, all but the dismissed."""
    who.whole_tenant("read")
    statuses, cursor = _statuses(status) or ["proposed", "accepted"], None
    found: list[Improvement] = []
    while True:
        page = await store.page(reader, who.tenant, statuses, skill, MAX_LIMIT, cursor)
        found += page.data
        if not (cursor := page.next_cursor):
            return jsonl.write(reversed(found))


async def _import(tx: Transaction, tenant: str, sightings: Sequence[Sighting]) -> Imported:
    await ensure_tenant(tx, tenant)
    added = await store.add_unknown(tx, tenant, sightings)
    return Imported(added=added, duplicates=len(sightings) - added)


def _statuses(status: str | None) -> list[str]:
    if status not in (None, *get_args(ImprovementStatus)):
        raise InvalidRequest(f"status: must be one of {', '.join(get_args(ImprovementStatus))}")
    return [status] if status else []
