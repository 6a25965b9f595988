"""A workspace on a finished run's row, and a way to call a tool as the engine does."""

import asyncio
from types import SimpleNamespace

import pytest
from sqlalchemy import insert

from perdure.db.tables.runs import runs
from perdure.files.workspace import Workspace
from perdure.ids import new_id

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


async def new_workspace(
    database, *, tenant="acme", user_id="ada", app_id=None, session_id="s1", mounts=(), run_id=None
):
    run_id = run_id or new_id("run")
    blanks = {int: 0, float: 0.0, str: ""}
    row = {c.name: blanks[c.type.python_type] for c in runs.c if not c.nullable and not hasattr(c.type, "impl")}
    row |= {"tenant": tenant, "id": run_id, "root_id": run_id, "status": "completed", "input": "", "options": {}}
    row |= {"metadata": {}, "created_at": database.now, "finished_at": database.now}
    await database.transact(lambda tx: tx.execute(insert(runs), row))
    return Workspace(
        database, tenant=tenant, user_id=user_id, app_id=app_id, session_id=session_id, root_id=run_id, mounts=mounts
    )


async def call(tool, workspace=None, /, *, deadline=30, **arguments):
    ctx = SimpleNamespace(workspace=workspace, timeout=tool.timeout or deadline)
    return await asyncio.wait_for(tool.invoke(tool.validate(arguments), ctx), ctx.timeout)
