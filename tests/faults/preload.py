"""Imported once by the process that workers are forked from, so that each starts in milliseconds."""

import gc
import importlib

for _name in (
    *("aiosqlite", "asyncpg", "psycopg_pool", "pytest"),
    *("sqlalchemy.dialects.postgresql.asyncpg", "sqlalchemy.dialects.sqlite.aiosqlite"),
    *("langgraph.checkpoint.postgres.aio", "langgraph.checkpoint.sqlite.aio"),
    *("perdure.worker.worker", "tests.faults.forks", "tests.faults.scenario"),
):
    importlib.import_module(_name)
gc.freeze()
