"""A tenant's own gates, `vars`, instructions and model for an agent."""

from typing import Annotated

from fastapi import Header, Query, Response

from perdure.agent_settings import service
from perdure.agent_settings.records import (
    AgentSettings,
    SettingsOptions,
    SettingsRequest,
    SettingsTest,
    SettingsTestRequest,
)
from perdure.api.dependencies import Caller, Cursor, Limit, Running
from perdure.api.errors import documented
from perdure.api.routing import api_router
from perdure.db.paging import DEFAULT_LIMIT
from perdure.records import Page

router = api_router("agents")

IfMatch = Annotated[
    str | None,
    Header(
        alias="If-Match",
        pattern=r'^(\*|[0-9]{1,9}|(W/)?"[0-9]{1,9}")$',
        description="The revision that was read, or its ETag. If another has replaced it, the answer is a 412.",
    ),
]


@router.get("/agents/{name}/settings", responses=documented(404))
async def get_settings(name: str, who: Caller, runtime: Running, response: Response) -> AgentSettings:
    """The settings that are in force."""
    return _tagged(await service.get_settings(runtime.database, who, runtime.catalog, name), response)


@router.put("/agents/{name}/settings", responses=documented(404, 412, 413))
async def set_settings(
    name: str,
    body: SettingsRequest,
    who: Caller,
    runtime: Running,
    response: Response,
    if_match: IfMatch = None,
    dry_run: Annotated[bool, Query(description="Only check the settings. The answer's revision is 0.")] = False,
) -> AgentSettings:
    """Replace the settings. Once this has answered, the gates and `vars` hold for every call that has not yet run."""
    if dry_run:
        return service.check_settings(who, runtime.catalog, name, body)
    revision = None if if_match is None or if_match == "*" else int(if_match.removeprefix("W/").strip('"'))
    return _tagged(await service.set_settings(runtime.database, who, runtime.catalog, name, body, revision), response)


@router.get("/agents/{name}/settings/options", responses=documented(404))
async def get_settings_options(name: str, who: Caller, runtime: Running) -> SettingsOptions:
    """The tools that can be gated, the gates that apply beside the tenant's, and what else the tenant may set."""
    return await service.get_options(runtime.database, who, runtime.catalog, name)


@router.get("/agents/{name}/settings/revisions", responses=documented(404))
async def list_settings_revisions(
    name: str,
    who: Caller,
    runtime: Running,
    q: Annotated[
        str | None, Query(description="Each of these words is part of its settings or its author's name.")
    ] = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[AgentSettings]:
    """Each revision, with who made it and when. Newest first."""
    return await service.list_revisions(runtime.database, who, runtime.catalog, name, limit, cursor, q)


@router.post("/agents/{name}/settings/test", responses=documented(404, 413))
async def test_settings(name: str, body: SettingsTestRequest, who: Caller, runtime: Running) -> SettingsTest:
    """The gates that a call would have to meet. Nothing runs, and nothing is stored."""
    return await service.try_call(runtime.database, who, runtime.catalog, name, body)


def _tagged(settings: AgentSettings, response: Response) -> AgentSettings:
    response.headers["ETag"] = f'"{settings.revision}"'
    return settings
