"""Start, read, cancel, resume, fork and roll back runs."""

from typing import Annotated

from fastapi import Header, Query, Request, Response

from perdure.api import says
from perdure.api.dependencies import Caller, Cursor, Following, Limit, Running
from perdure.api.errors import documented
from perdure.api.limits import MAX_IDEMPOTENCY_KEY, MAX_WAIT_SECONDS
from perdure.api.routing import api_router
from perdure.db.paging import DEFAULT_LIMIT, MAX_LIMIT
from perdure.errors import InvalidRequest, NotFound
from perdure.policy.delegation import DelegableResume
from perdure.records import Page, Run, RunStatus, Step
from perdure.requests import ForkRequest, RunRequest, checked
from perdure.runs import deciding, ending, reading, rolling_back
from perdure.runs.actions import RunActions, get_actions
from perdure.runs.definitions import RunDefinition, get_definition
from perdure.runs.rollback_report import RollbackReport
from perdure.runs.search import RunFilter
from perdure.text import printable
from perdure.worker import rollback_preview
from perdure.worker.forks import start_fork

router = api_router("runs")

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=MAX_IDEMPOTENCY_KEY,
        description="The same key and body again give the same run; the same key with another body is a 409.",
    ),
]
Wait = Annotated[
    float,
    Query(
        ge=0,
        le=MAX_WAIT_SECONDS,
        allow_inf_nan=False,
        description="Answer as soon as the run has ended or needs a person, else after this many seconds.",
    ),
]


@router.post("/runs", status_code=201, responses=documented(404, 409, 413))
async def create_run(
    body: RunRequest,
    who: Caller,
    runtime: Running,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Run:
    """Start a run. Once this has answered, the run is in the database and can't be lost."""
    try:
        run, created = await runtime.submit(who, body, idempotency_key=idempotency_key)
    except NotFound as error:
        if error.code != "unknown_agent":
            raise
        # A 404 here would read as a wrong URL.
        raise InvalidRequest(f"agent: {error.message}", code=error.code) from None
    response.headers["Location"] = f"{request.scope['root_path']}/v1/runs/{run.id}"
    if not created:
        response.headers["Idempotent-Replayed"] = "true"
    return await says.in_run(runtime.database, who, run)


@router.get("/runs")
async def list_runs(
    who: Caller,
    runtime: Running,
    request: Request,
    status: RunStatus | None = None,
    agent: str | None = None,
    app_id: str | None = None,
    user_id: str | None = None,
    session_id: str | None = None,
    q: Annotated[str | None, Query(description="Only those with all of these words in their input or output.")] = None,
    metadata: Annotated[
        str | None, Query(alias="metadata.KEY", description="Only those whose metadata has this value under KEY.")
    ] = None,
    since: Annotated[str | None, Query(description="Only those created at or after this ISO 8601 time.")] = None,
    until: Annotated[str | None, Query(description="Only those created before this ISO 8601 time.")] = None,
    error_code: str | None = None,
    version: str | None = None,
    variant: str | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[Run]:
    """Top-level runs, newest first."""
    # The parameters above document the filters. They are read from the URL, since the metadata's keys are open.
    given, filters = request.query_params, {}
    for name in given.keys() - {"limit", "cursor"}:
        if len(set(given.getlist(name))) > 1:
            raise InvalidRequest(f"query.{printable(name[:80])}: give it only once")
        filters[name] = given[name]
    page = await reading.list_runs(runtime.database, who, checked(RunFilter, **filters), limit, cursor)
    return page.model_copy(update={"data": await says.in_runs(runtime.database, who, page.data)})


@router.get("/runs/{run_id}", responses=documented(404, 429))
async def get_run(
    run_id: str, who: Caller, runtime: Running, followers: Following, request: Request, wait: Wait = 0
) -> Run:
    """One run, now or when it has ended or needs a person."""
    if wait:
        run = await followers.long_poll(who, request, runtime.wait(who, run_id, wait))
    else:
        run = await reading.get_run(runtime.database, who, run_id)
    return await says.in_run(runtime.database, who, run)


@router.get("/runs/{run_id}/steps", responses=documented(404))
async def list_steps(
    run_id: str, who: Caller, runtime: Running, limit: Limit = MAX_LIMIT, cursor: Cursor = None
) -> Page[Step]:
    """The run's model and tool steps, in order."""
    return await reading.list_steps(runtime.database, who, run_id, limit, cursor)


@router.get("/runs/{run_id}/definition", responses=documented(404))
async def get_run_definition(run_id: str, who: Caller, runtime: Running) -> RunDefinition:
    """The definition that the run is pinned to, with its system prompt and the tenant's instructions."""
    return await get_definition(runtime.database, who, run_id)


@router.get("/runs/{run_id}/actions", responses=documented(404))
async def get_run_actions(
    run_id: str,
    who: Caller,
    runtime: Running,
    from_step: Annotated[int | None, Query(ge=1, description="Answer for a fork from this step.")] = None,
) -> RunActions:
    """Whether the caller could cancel, retry, fork or roll back the run now, and why not. Nothing changes."""
    return await get_actions(runtime.database, who, run_id, from_step)


@router.post("/runs/{run_id}/cancel", responses=documented(404))
async def cancel_run(run_id: str, who: Caller, runtime: Running) -> Run:
    """Stop the run and its sub-agents, wherever they are. A run that has ended stays as it is."""
    await runtime.database.transact(ending.cancel, who, run_id)
    return await says.in_run(runtime.database, who, await reading.get_run(runtime.database, who, run_id))


@router.post("/runs/{run_id}/retry", responses=documented(404, 409, 429))
async def retry_run(run_id: str, who: Caller, runtime: Running) -> Run:
    """Continue a failed or cancelled run. Any other stays as it is. This never settles an approval."""
    await runtime.database.transact(deciding.retry, who, run_id)
    return await says.in_run(runtime.database, who, await reading.get_run(runtime.database, who, run_id))


@router.post("/runs/{run_id}/resume", responses=documented(404, 409, 413))
async def resume_run(run_id: str, who: Caller, runtime: Running, body: DelegableResume | None = None) -> Run:
    """Vote on the run's approvals, or continue a failed or cancelled run. An approval left out stays pending."""
    body = body or DelegableResume()
    await runtime.database.transact(deciding.resume, who, run_id, body.decisions, body.on_behalf_of)
    return await says.in_run(runtime.database, who, await reading.get_run(runtime.database, who, run_id))


@router.post("/runs/{run_id}/fork", status_code=201, responses=documented(404, 409, 413))
async def fork_run(
    run_id: str,
    who: Caller,
    runtime: Running,
    request: Request,
    response: Response,
    body: ForkRequest | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Run:
    """Start a new run from the steps of one that has ended. It repeats no write unless a person says so."""
    fork, created = await start_fork(
        runtime.services, runtime.queue, who, run_id, body or ForkRequest(), idempotency_key
    )
    response.headers["Location"] = f"{request.scope['root_path']}/v1/runs/{fork.id}"
    if not created:
        response.headers["Idempotent-Replayed"] = "true"
    return await says.in_run(runtime.database, who, fork)


@router.post("/runs/{run_id}/rollback", status_code=201, responses=documented(404, 409))
async def roll_back_run(run_id: str, who: Caller, runtime: Running, request: Request, response: Response) -> Run:
    """Start a run that undoes the writes of this one, which must have ended. Asking again gives the same run."""
    rollback, created = await runtime.database.transact(rolling_back.request, who, run_id)
    response.headers["Location"] = f"{request.scope['root_path']}/v1/runs/{rollback.id}"
    if not created:
        response.headers["Idempotent-Replayed"] = "true"
    return await says.in_run(runtime.database, who, await reading.read_run(runtime.database, rollback))


@router.get("/runs/{run_id}/rollback/preview", responses=documented(404))
async def preview_rollback(run_id: str, who: Caller, runtime: Running) -> RollbackReport:
    """The writes that a rollback would undo, and those that it would not. Nothing runs."""
    return await rollback_preview.preview_rollback(runtime.services, who, run_id)
