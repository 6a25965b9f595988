"""What sessions suggest about skills, and people's verdicts on it."""

from fastapi import Request, Response

from perdure.api.dependencies import Caller, Contains, Cursor, Limit, Running
from perdure.api.errors import documented
from perdure.api.routing import api_router
from perdure.db.paging import DEFAULT_LIMIT
from perdure.improvements import service as improvements
from perdure.improvements.records import Imported, Improvement, ImprovementStatus
from perdure.records import Page

router = api_router("improvements")

_JSONL = "application/x-ndjson"
_FILE = {"content": {_JSONL: {"schema": {"type": "string"}}}}


@router.get("/improvements")
async def list_improvements(
    who: Caller,
    runtime: Running,
    status: ImprovementStatus | None = None,
    skill: str | None = None,
    contains: Contains = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[Improvement]:
    """Newest first."""
    return await improvements.list_improvements(runtime.database, who, status, skill, limit, cursor, contains)


@router.get("/improvements/export", response_class=Response, responses={200: _FILE})
async def export_improvements(
    who: Caller, runtime: Running, status: ImprovementStatus | None = None, skill: str | None = None
) -> Response:
    """As improvements.jsonl. With no status, all but the dismissed."""
    content = await improvements.export_file(runtime.database, who, status, skill)
    return Response(content, 200, {"content-disposition": 'attachment; filename="improvements.jsonl"'}, _JSONL)


@router.post("/improvements/import", responses=documented(413), openapi_extra={"requestBody": _FILE})
async def import_improvements(request: Request, who: Caller, runtime: Running) -> Imported:
    """The body is an improvements.jsonl. Its new signals are proposed; a bad line changes nothing."""
    return await improvements.import_file(runtime.database, who, await request.body())


@router.get("/improvements/{improvement_id}", responses=documented(404))
async def get_improvement(improvement_id: str, who: Caller, runtime: Running) -> Improvement:
    """One improvement."""
    return await improvements.get_improvement(runtime.database, who, improvement_id)


@router.post("/improvements/{improvement_id}/accept", responses=documented(404, 409))
async def accept_improvement(improvement_id: str, who: Caller, runtime: Running) -> Improvement:
    """Put it in the prompt of this tenant's agents that have the skill, from their next run on."""
    return await runtime.database.transact(improvements.judge, who, improvement_id, "accept")


@router.post("/improvements/{improvement_id}/dismiss", responses=documented(404))
async def dismiss_improvement(improvement_id: str, who: Caller, runtime: Running) -> Improvement:
    """It is not proposed again. If it was accepted, it leaves the prompt."""
    return await runtime.database.transact(improvements.judge, who, improvement_id, "dismiss")


@router.post("/improvements/{improvement_id}/withdraw", responses=documented(404, 409))
async def withdraw_improvement(improvement_id: str, who: Caller, runtime: Running) -> Improvement:
    """Take an accepted one out of the prompt. It is `proposed` again."""
    return await runtime.database.transact(improvements.judge, who, improvement_id, "withdraw")


@router.get("/runs/{run_id}/improvements", responses=documented(404))
async def list_run_improvements(run_id: str, who: Caller, runtime: Running) -> Page[Improvement]:
    """Those that were in the prompts of the run and its sub-agents, each with the status that it has now."""
    return await improvements.used_by(runtime.database, who, run_id)
