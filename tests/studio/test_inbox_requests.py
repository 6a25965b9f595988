"""The inbox's requests don't grow with the number of approvals. The Studio guide has the figures that this prints."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from playwright.sync_api import expect
from sqlalchemy import insert, select

from perdure.db.database import Database
from perdure.db.tables.approvers import approval_people
from perdure.db.tables.runs import approvals
from perdure.ids import new_id
from perdure.settings import load_settings

IDLE_MS = 60_000


async def add_copies(database_url, approval_id, count):
    """Older copies of a real approval, with their rows in the inbox's index."""

    async def add(tx):
        model = await tx.first(select(approvals).where(approvals.c.id == approval_id))
        people = await tx.all(select(approval_people).where(approval_people.c.approval_id == approval_id))
        places = [(new_id("apr"), 100 + n, model["created_at"] - timedelta(hours=1, seconds=n)) for n in range(count)]
        await tx.execute(insert(approvals), [model | {"id": id, "step": n, "created_at": at} for id, n, at in places])
        index = [row | {"approval_id": id, "created_at": at} for id, _, at in places for row in people]
        await tx.execute(insert(approval_people), index)

    async with Database.open(load_settings(database_url=database_url)) as database:
        await database.transact(add)


@pytest.mark.slow
def test_ten_thousand_approvals_cost_as_many_requests_as_ten(page, tenant, visit, shared_deployment):
    def requests_to_open(copies, total):
        page.goto("about:blank")
        # The cards on the screen read their runs, so the copies belong to a run whose card is further down.
        _, approval = tenant.asks("refund", order="A", amount=1)
        for order in "BCD":
            tenant.asks("refund", order=order, amount=1)
        with ThreadPoolExecutor(1) as thread:  # Playwright holds this thread's event loop
            work = add_copies(shared_deployment.database_url, approval["id"], copies)
            thread.submit(asyncio.run, work).result()
        page.requested.clear()
        visit("#/inbox")
        expect(page.locator(".total")).to_have_text(f"{total} requests waiting for you")
        expect(page.locator(".conversation").first).to_contain_text("script")
        page.wait_for_timeout(3000)  # any late request would be counted
        return len([url for url in page.requested if "/v1/" in url])

    few, many = requests_to_open(6, "10"), requests_to_open(9986, "10,000")
    page.requested.clear()
    page.wait_for_timeout(IDLE_MS)
    print(f"API requests: {few} with 10 approvals, {many} with 10,000, and {len(page.requested)} in an idle minute")
    assert few == many and len(page.requested) < 5
