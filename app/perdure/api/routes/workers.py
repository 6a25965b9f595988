"""The live workers. They serve every tenant, so the list is the operator's."""

from perdure.api.dependencies import Running
from perdure.api.routing import operator_router
from perdure.monitoring.workers import LiveWorker, live_workers
from perdure.records import Page

router = operator_router()


@router.get("/workers")
async def list_workers(runtime: Running) -> Page[LiveWorker]:
    """All whose lease is running, oldest first, on one page."""
    return Page(data=await live_workers(runtime.database))
