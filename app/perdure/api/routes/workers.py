"""The live workers. They serve every tenant, so the list is the operator's."""

from perdure.api.auth import OPERATOR_PATH
from perdure.api.dependencies import OPERATOR_ONLY, Running
from perdure.api.routing import api_router
from perdure.monitoring.workers import LiveWorker, live_workers
from perdure.records import Page

router = api_router("operator")
router.prefix = OPERATOR_PATH
router.dependencies.append(OPERATOR_ONLY)


@router.get("/workers")
async def list_workers(runtime: Running) -> Page[LiveWorker]:
    """All whose lease is running, oldest first, on one page."""
    return Page(data=await live_workers(runtime.database))
