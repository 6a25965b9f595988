"""Whether the database has gone back in time."""

from perdure.api.dependencies import Caller, Running
from perdure.api.routing import api_router
from perdure.runs import losses
from perdure.runs.losses import DatabaseStatus

router = api_router("database")


@router.get("/database")
async def get_database(who: Caller, runtime: Running) -> DatabaseStatus:
    """The latest failover or restore that may have lost commits, and how many of your runs it leaves in doubt."""
    return await losses.status(runtime.database, who)
