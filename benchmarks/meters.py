"""Load, and what it costs. Peers import this too, so it needs nothing but psycopg."""

import asyncio
import contextlib
import cProfile
import statistics
import time

import psycopg

_STATEMENTS = r"""
    SELECT coalesce(sum(calls), 0) FROM pg_stat_statements
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND query !~* '^\s*(begin|start transaction|commit|rollback|;|$)' AND query NOT LIKE '%pg_stat_%'
"""
_BYTES = "SELECT coalesce(sum(pg_total_relation_size(relid)), 0) FROM pg_stat_user_tables"


def statements(url):
    """So far in this database, leaving out those that begin and end transactions."""
    return _number(url, _STATEMENTS)


def stored_bytes(url):
    """Of all tables, with their indexes and dead rows."""
    return _number(url, _BYTES)


def _number(url, query):
    if not url.startswith("postgresql"):
        return 0
    with psycopg.connect(url, autocommit=True) as connection:
        return int(connection.execute(query).fetchone()[0])


async def closed_loop(one, count, at_once):
    """Each of `at_once` callers starts its next as soon as its last is over. Returns how long each took."""
    left, seconds = iter(range(count)), []

    async def caller():
        for _ in left:
            began = time.perf_counter()
            await one()
            seconds.append(time.perf_counter() - began)

    async with asyncio.TaskGroup() as group:
        for _ in range(at_once):
            group.create_task(caller())
    return seconds


async def p50_ms(one, count):
    await one()
    return statistics.median(await closed_loop(one, count, 1)) * 1000


async def drive(one, url, runs, profile=None):
    """The figures of W, where `one` does a run and checks it. CPU is this process's."""
    await closed_loop(one, max(2, runs // 6), 50)  # opens connections and fills caches
    figures, bytes_before = {}, stored_bytes(url)
    for at_once in (10, 50):
        statements_before = statements(url)
        with _profiled(profile if at_once == 50 else None):
            began, cpu = time.perf_counter(), time.process_time()
            await closed_loop(one, runs, at_once)
            figures[f"rate_{at_once}"] = runs / (time.perf_counter() - began)
            figures["cpu_ms"] = (time.process_time() - cpu) * 1000 / runs
        figures["statements"] = (statements(url) - statements_before) / runs
    figures["stored_kb"] = (stored_bytes(url) - bytes_before) / (2 * runs) / 1000
    return figures | {"p50_ms": await p50_ms(one, max(2, runs // 6))}


@contextlib.contextmanager
def _profiled(path):
    with cProfile.Profile() if path else contextlib.nullcontext() as profile:
        yield
    if path:
        profile.dump_stats(path)
