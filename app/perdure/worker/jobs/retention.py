"""Deletes what has outlived its tenant's retention period."""

import asyncio
import contextlib
import logging

from perdure.agent.execution import Services
from perdure.errors import ConfigError
from perdure.lifecycle import expiry, periods

log = logging.getLogger(__name__)

_POLL_SECONDS = 60


async def run(services: Services, queue: str) -> None:
    database, hinted = services.database, asyncio.Event()
    try:
        ceiling = periods.operators_period()
    except ConfigError as error:
        log.error("This worker deletes nothing by age. %s", error.message)
        return
    with database.notifications.subscribe(periods.TOPIC, hinted.set):
        while True:
            hinted.clear()
            for tenant in (due := await expiry.due_tenants(database, ceiling)):
                await expiry.sweep(database, tenant, ceiling)
            if not due:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await hinted.wait()
