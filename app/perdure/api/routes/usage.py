"""What the tenant's model calls have used."""

import re
from datetime import date
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BeforeValidator, Field

from perdure.api.dependencies import Caller, Running
from perdure.api.routing import api_router
from perdure.requests import Request
from perdure.tenants.usage_report import UsageReport, as_csv, dimensions, report

router = api_router("usage")


def _spelt_as_a_day(value: Any) -> Any:
    """Pydantic would also read a number, as seconds since 1970."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)):
        raise ValueError("must be a day in UTC, like 2026-03-31")
    return value


_Day = Annotated[date, BeforeValidator(_spelt_as_a_day)]


class _Asked(Request):
    first: _Day | None = Field(default=None, alias="from")
    """The first day, in UTC. By default, the first of the last day's month."""
    last: _Day | None = Field(default=None, alias="to")
    """The last day, which counts too. By default, today."""
    group_by: list[str] = Field(default=["day"], examples=[["day", "model"]])
    """Any of `tenant`, `day`, `user`, `agent` and `model`, repeated or with commas. Empty for one row."""
    format: Literal["json", "csv"] = "json"


@router.get(
    "/usage", response_model=UsageReport, responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
)
async def get_usage(asked: Annotated[_Asked, Query()], who: Caller, runtime: Running) -> UsageReport | Response:
    """Each model call counts once, under the agent that made it. A key limited to a user sees that user's."""
    who.require("read")
    group_by = dimensions(asked.group_by, "query.group_by")
    usage = await report(runtime.database, who.scope, asked.first, asked.last, group_by)
    if asked.format == "json":
        return usage
    name = f"usage-{usage.first_day}-{usage.last_day}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Cache-Control": "no-store"}
    return Response(await run_in_threadpool(as_csv, usage), headers=headers, media_type="text/csv")
