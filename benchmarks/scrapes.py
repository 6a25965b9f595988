"""What a scrape costs with many parked and queued runs: python -m benchmarks.scrapes [--plans]"""

import asyncio
import statistics
import sys
import time
from functools import partial

from benchmarks.claims import arrange, populate
from perdure.db import schema
from perdure.db.database import Database
from perdure.monitoring.scraping import Scraper
from perdure.settings import load_settings
from tests.db.test_statements import plan_of
from tests.db.workload import statements
from tests.support import postgres

PASSES, TENANTS, RUNS = 7, 1000, 100_000
ASK = """
INSERT INTO perdure_approvals
    (tenant, id, run_id, root_id, step, agent, session_id, requested_by, kind, status, created_at,
     gates, votes, arguments)
SELECT tenant, id, id, id, 2, agent, session_id, started_by, 'tool', 'pending', created_at, '[]', '[]', '{}'
FROM perdure_runs WHERE version = 'old'
"""


async def measure(url):
    async with Database.open(load_settings(database_url=url)) as database:
        await schema.upgrade(database)
        await database.transact(populate, TENANTS, RUNS)
        await database.transact(arrange, ASK)
        took = []
        with statements() as sent:
            for _ in range(PASSES):
                began = time.perf_counter()
                answer = await Scraper(database, "default").scrape()
                took.append((time.perf_counter() - began) * 1000)
                assert f"perdure_approvals_pending {RUNS:.1f}".encode() in answer
        figures = f"median {statistics.median(took):.0f} ms ({min(took):.0f} to {max(took):.0f})"
        print(f"{TENANTS:,} tenants, {RUNS:,} queued runs and as many pending approvals: {figures}")
        for sql, values in sent.items() if "--plans" in sys.argv else ():
            print("   ", await database.transact(partial(plan_of, sql=sql, values=values)))


if __name__ == "__main__":
    with postgres.any_server() as server, server.database() as postgres_url:
        asyncio.run(measure(postgres_url))
