"""Prometheus metrics. They cover every tenant, so they are the operator's."""

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from perdure.api.dependencies import Running
from perdure.api.routing import operator_router
from perdure.monitoring.scraping import CONTENT_TYPE, Scraper

router = operator_router()


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_metrics(request: Request, runtime: Running) -> Response:
    """In Prometheus's text format: this process's counters, and the whole deployment's queue and approvals."""
    state = request.app.state
    if not hasattr(state, "scraper"):
        state.scraper = Scraper(runtime.database, runtime.queue)
    return PlainTextResponse(await state.scraper.scrape(), media_type=CONTENT_TYPE)
