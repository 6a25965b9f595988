"""Load, and what it costs. Peers import this too, so it needs nothing but psycopg."""

import asyncio
import contextlib
import cProfile
import itertools
import statistics
import time

import psycopg

_STATEMENTS = r"""
    SELECT coalesce(sum(calls), 0) FROM pg_stat_statements
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND query !~* '^\s*(begin|start transaction|commit|rollback|;|$)' AND query NOT LIKE '%pg_stat_%'
"""
_FEWEST = 7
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
    """Each of `at_once` callers starts its next as soon as its last is over. Returns how long each took.

    `count` is a number, or an iterator with an item for each.
    """
    left, seconds = iter(range(count)) if isinstance(count, int) else count, []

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


async def drive(one, url, runs=None, profile=None, seconds=None):
    """The figures of a workload, where `one` does a run and checks it. CPU is this process's.

    Each stage has this many `runs`, or else starts runs for this many `seconds`.
    """

    def size(short=False):
        if runs:
            return max(2, runs // 6) if short else runs
        end = time.perf_counter() + seconds * (0.6 if short else 1)
        return itertools.takewhile(lambda n: n < _FEWEST or time.perf_counter() < end, itertools.count())

    await one()  # The first run loads what is imported late.
    await closed_loop(one, size(short=True), 50 if runs else 10)  # opens connections and fills caches
    figures, bytes_before, total = {}, stored_bytes(url), 0
    for at_once in (10, 50):
        statements_before = statements(url)
        with _profiled(profile if at_once == 50 else None):
            began, cpu = time.perf_counter(), time.process_time()
            done = len(await closed_loop(one, size(), at_once))
            figures[f"rate_{at_once}"] = done / (time.perf_counter() - began)
            figures["cpu_ms"] = (time.process_time() - cpu) * 1000 / done
        figures["statements"] = (statements(url) - statements_before) / done
        total += done
    figures["stored_kb"] = (stored_bytes(url) - bytes_before) / total / 1000
    return figures | {"p50_ms": await p50_ms(one, size(short=True))}


async def drive_each(runs_of_each_kind, kinds, url, **size):
    """`drive`, by name, for each of the functions whose name is among `kinds`."""
    return {one.__name__: await drive(one, url, **size) for one in runs_of_each_kind if one.__name__ in kinds}


@contextlib.contextmanager
def _profiled(path):
    with cProfile.Profile() if path else contextlib.nullcontext() as profile:
        yield
    if path:
        profile.dump_stats(path)
