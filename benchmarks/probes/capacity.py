"""What a run costs the database, counted in ways that the machine's load doesn't change."""

import psycopg

from benchmarks import meters, workload
from benchmarks.probes.service import PATIENCE, WHO, open_runtime
from perdure.requests import Decision, RunRequest
from perdure.runs import deciding

# Only a transaction that writes takes an id, so the next id counts the commits that wait for the disk.
_COUNTERS = """
    SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_current_wal_insert_lsn() - '0/0'
"""


def _counters(url):
    with psycopg.connect(url, autocommit=True) as connection:
        commits, wal = connection.execute(_COUNTERS).fetchone()
    return {"commits": commits, "wal_kb": int(wal) / 1000, "stored_kb": meters.stored_bytes(url) / 1000}


async def costs(url, config, agent, runs):
    """One run at a time, so that none shares a commit. Another process is the worker, as in a deployment."""
    async with open_runtime(url, config) as runtime:

        async def one():
            run, _ = await runtime.submit(WHO, RunRequest(agent=agent, input=workload.QUESTION))
            run = await runtime.wait(WHO, run.id, PATIENCE)
            for approval in run.approvals:
                await runtime.database.transact(deciding.decide, WHO, approval.id, Decision(decision="approve"))
                run = await runtime.wait(WHO, run.id, PATIENCE)
            workload.expect(run.error or run.status, "completed")

        await meters.closed_loop(one, max(2, runs // 10), 1)  # gives each table and index its first pages
        before = _counters(url)
        await meters.closed_loop(one, runs, 1)
        return {name: (value - before[name]) / runs for name, value in _counters(url).items()}
