"""Checks by machine over every statement of a workload: whose rows it reaches, and how it finds them."""

import json
import re

import pytest
from sqlalchemy import text

from perdure.db.tables import declared
from perdure.runs import single_statements
from tests.db import workload

SHARED_TABLES = {"perdure_epochs", "perdure_workers", "perdure_plugin_versions", "perdure_variant_weights"}
ACROSS_TENANTS = {
    "which tenants have work": r"^WITH RECURSIVE hops",
    "suspects": r"^SELECT perdure_runs.tenant, .* AND perdure_runs.crashes > 1",
    "what a worker holds": r"^SELECT perdure_runs.tenant, .* WHERE perdure_runs.worker_id = ",
    "dead workers' runs": r"^SELECT perdure_runs.tenant, .* WHERE perdure_runs.worker_id IS NOT NULL AND NOT",
    "deadlines": r"^SELECT perdure_waits.tenant, .* WHERE perdure_waits.due_at <= ",
}
# Whether a background job's poll falls inside the workload is a matter of timing.
POLLS = re.compile(
    r"^WITH RECURSIVE turns|^WITH untotalled|^SELECT perdure_usage_charges.id FROM"
    r"|^SELECT perdure_schedules.tenant, .* WHERE perdure_schedules.queue = "
    r"|WHERE perdure_approvals.indexed_as != |WHERE indexed_as <> "
    r"|^SELECT perdure_erasures.tenant, |LEFT OUTER JOIN perdure_retention"
)
INDEXES = {
    "perdure_runs_claimable": r"^WITH (RECURSIVE hops|chosen)",
    "perdure_runs_suspects": ACROSS_TENANTS["suspects"],
    "perdure_runs_by_worker": r"WHERE perdure_runs.worker_id = ",
    "perdure_runs_(by_worker|running)": r"WHERE perdure_runs.worker_id IS NOT NULL",
    "perdure_runs_running": r"AND perdure_runs.worker_id IS NOT NULL",
    "perdure_waits_due": ACROSS_TENANTS["deadlines"],
    "perdure_runs_newest": r"WHERE perdure_runs.tenant = \S+ AND perdure_runs.parent_id IS NULL ORDER",
    "perdure_runs_by_status": r"WHERE perdure_runs.tenant = \S+ AND perdure_runs.status = \S+ AND perdure_runs.parent",
    "perdure_runs_by_error_code": r"tenant = \S+ AND perdure_runs.error_code = ",
    "perdure_runs_by_version": r"tenant = \S+ AND perdure_runs.version = ",
    "perdure_runs_by_variant": r"tenant = \S+ AND perdure_runs.variant = ",
    "perdure_runs_search|fts_perdure_runs": r"WHERE perdure_runs.tenant = \S+ AND \((to_tsvector|perdure_runs.id IN)",
    "perdure_approvals_inbox": r"WHERE perdure_approvals.tenant = \S+ AND perdure_approvals.status = \S+ AND \(",
}
ROWS = 10_000
# Copies of one row, most of them long finished, in three tenants. The last few hundred are still in play.
_STATUS = f"""CASE WHEN n < {ROWS - 600} THEN 'completed' WHEN n % 20 = 0 THEN 'running'
              WHEN n % 2 = 0 THEN 'waiting' ELSE 'queued' END"""
_OF_A_RUN = {"tenant": "CASE n % 3 WHEN 0 THEN 'acme' ELSE 't' || n % 3 END", "user_id": "'u' || n % 997"}
_OF_A_RUN |= dict.fromkeys(("id", "run_id", "root_id", "session_id"), "'r' || n")
_COPIES = {
    "perdure_runs": {
        "status": _STATUS,
        "agent": "'agent' || n % 7",
        "worker_id": f"CASE {_STATUS} WHEN 'running' THEN 'w' || n % 7 END",
        "ready_at": f"CASE {_STATUS} WHEN 'queued' THEN created_at END",
        "finished_at": f"CASE {_STATUS} WHEN 'completed' THEN created_at END",
        "parent_id": "NULL",
        "position": "1",
    },
    "perdure_sessions": {},
    "perdure_steps": {},
    "perdure_events": {"id": "1"},
    "perdure_approvals": {
        "status": f"CASE WHEN n < {ROWS - 300} THEN 'approved' ELSE 'pending' END",
        "settled_at": f"CASE WHEN n < {ROWS - 300} THEN created_at END",
    },
}


@pytest.fixture
async def sent(engines, ledger):
    engine = await workload.start(engines)
    with workload.statements() as statements:
        await workload.work(engine)
    ours = {" ".join(sql.split()): values for sql, values in statements.items() if "perdure_" in sql}
    return engine.database, {sql: values for sql, values in ours.items() if not POLLS.search(sql)}


def unscoped(sql):
    """The tenants' tables that the statement reads or changes more often than it limits them to a tenant."""
    return [
        name
        for name, table in declared().tables.items()
        if "tenant" in table.c
        and len(re.findall(rf"\b(?:FROM|UPDATE|JOIN) {name}\b", sql))
        > len(re.findall(rf"(?:WHERE|AND) (?:{name}(?:_\d+)?\.)?tenant = (?:[$?]|'')", sql))
    ]


async def test_every_statement_names_its_tenant(sent):
    _, statements = sent
    single = [" ".join(getattr(single_statements, name).split()) for name in ("START", "STEPS", "FINISH")]
    across = [sql for sql in (*statements, *single) if unscoped(sql)]
    assert [sql for sql in across if not any(re.search(known, sql) for known in ACROSS_TENANTS.values())] == []
    assert [why for why, known in ACROSS_TENANTS.items() if not any(re.search(known, sql) for sql in across)] == []
    shared = {name for name, table in declared().tables.items() if table.primary_key.columns[0].name != "tenant"}
    assert shared == SHARED_TABLES


async def grow(tx):
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {ROWS})"
    for name, changes in _COPIES.items():
        columns = [column.name for column in declared().tables[name].c]
        values = ", ".join((_OF_A_RUN | changes).get(column, column) for column in columns)
        copies = f"SELECT {values} FROM numbers, (SELECT * FROM {name} LIMIT 1) AS original"
        await tx.execute(text(f"{numbers} INSERT INTO {name} ({', '.join(columns)}) {copies}"))
    waits = "SELECT tenant, run_id, step, 'approval', id, '2999-01-01' FROM perdure_approvals WHERE id LIKE 'r%'"
    await tx.execute(text(f"INSERT INTO perdure_waits (tenant, run_id, seq, kind, subject, due_at) {waits}"))
    if tx.connection.dialect.name == "postgresql":  # nothing gathers statistics on SQLite
        await tx.execute(text("ANALYZE"))


async def plan_of(tx, sql, values):
    if tx.connection.dialect.name == "postgresql":
        return json.dumps((await tx.connection.exec_driver_sql(f"EXPLAIN {sql}", values)).scalars().all())
    return json.dumps([row[3] for row in await tx.connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", values)])


async def test_no_statement_reads_a_whole_table_or_a_whole_tenant(sent):
    database, statements = sent
    await database.transact(grow)
    plans = {sql: await database.transact(plan_of, sql, values) for sql, values in statements.items()}
    big = "|".join([*_COPIES, "perdure_waits"])
    whole = rf'Seq Scan on ({big})\b|SCAN ({big})"|SEARCH ({big}) USING [A-Z ]*INDEX \w+ \(tenant=\?\)'

    def pages_in_order(sql, plan):
        plan = re.sub(r'"SCAN page_\w+", "USE TEMP B-TREE FOR ORDER BY"', "", plan)  # these sort one page's sizes
        return " LIMIT " in sql and "_newest (tenant=?)" in plan and "TEMP B-TREE FOR ORDER" not in plan

    slow = [
        f"{sql.partition('WHERE')[2]}\n{plan}"
        for sql, plan in plans.items()
        if re.search(whole, plan) and not pages_in_order(sql, plan)
    ]
    for index, pattern in INDEXES.items():
        meant = {sql: plan for sql, plan in plans.items() if re.search(pattern, sql)}
        assert meant, f"the workload has no statement for {index}"
        slow += [
            f"not by {index}: {sql.partition('WHERE')[2]}\n{plan}"
            for sql, plan in meant.items()
            if not re.search(index, plan)
        ]
    assert not slow, "\n\n".join(slow)
