"""The inbox's requests don't grow with the number of approvals. The Studio guide has the figures that this prints."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from perdure.db.database import Database
from perdure.db.scope import Scope
from perdure.ids import new_id
from perdure.runs import approvals
from perdure.settings import load_settings

IDLE_MS = 60_000


async def add_copies(database_url, tenant, approval_id, steps):
    """Copies of a real approval, stored as the engine stores them."""

    async def add(tx, some):
        model = await approvals.get(tx, Scope(tenant), approval_id)
        for step in some:
            own = {"id": new_id("apr"), "step": step, "created_at": model.created_at - timedelta(seconds=step)}
            await approvals.add(tx, tenant, model.model_copy(update=own))

    async with Database.open(load_settings(database_url=database_url)) as database:
        for start in range(0, len(steps), 500):
            await database.transact(add, steps[start : start + 500])


@pytest.mark.slow
def test_ten_thousand_approvals_cost_as_many_requests_as_ten(page, tenant, visit, shared_deployment):
    _, approval = tenant.asks("refund", order="A", amount=1)

    def requests_to_open(steps, total):
        page.goto("about:blank")
        with ThreadPoolExecutor(1) as thread:  # Playwright holds this thread's event loop
            work = add_copies(shared_deployment.database_url, tenant.name, approval["id"], steps)
            thread.submit(asyncio.run, work).result()
        page.requested.clear()
        visit("#/inbox")
        expect(page.locator(".total")).to_have_text(f"{total} requests waiting for you")
        expect(page.locator(".conversation").first).to_contain_text("script")
        page.wait_for_timeout(3000)  # any late request would be counted
        return len([url for url in page.requested if "/v1/" in url])

    few, many = requests_to_open(range(100, 109), "10"), requests_to_open(range(110, 10_100), "10,000")
    page.requested.clear()
    page.wait_for_timeout(IDLE_MS)
    print(f"API requests: {few} with 10 approvals, {many} with 10,000, and {len(page.requested)} in an idle minute")
    assert few == many and len(page.requested) < 5
