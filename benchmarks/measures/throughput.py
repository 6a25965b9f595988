"""Workload W through the library."""

import pstats
import statistics
import sys
from functools import partial

from benchmarks import peers
from benchmarks.report import Row, column

FIGURES = {
    "rate_10": "runs/s, 10 at once",
    "rate_50": "runs/s, 50 at once",
    "p50_ms": "p50 ms, one at a time",
    "cpu_ms": "CPU ms a run",
    "statements": "SQL statements a run",
    "stored_kb": "KB stored a run",
}


def best_rates(results):
    """At whichever concurrency suits it better."""
    return max((column(results, key) for key in ("rate_10", "rate_50")), key=statistics.median)


def w(lab):
    """W through the library, against LangGraph and DBOS"""
    probe = partial(lab.probe_afresh, runs=lab.size(500, 6))
    contenders = {"Perdure": partial(probe, "library.w"), "LangGraph": partial(probe, "on_langgraph.w", ours=False)}
    if lab.peers:
        contenders["DBOS"] = partial(probe, "on_dbos.w", ours=False, python=peers.python_of("dbos"))
    results = lab.alternately(contenders)
    ours = results.pop("Perdure")
    for peer, theirs in results.items():
        yield Row("W: runs/s, each at its best", best_rates(ours), peer, best_rates(theirs), at_least=2.5)
    for key, label in FIGURES.items():
        target = 1.25 if key == "p50_ms" else None
        for peer, theirs in results.items():
            yield Row(f"W: {label}", column(ours, key), peer, column(theirs, key), at_most=target)
    yield Row("W: KB stored a run, against the target", column(ours, "stored_kb"), at_most=8)
    if lab.profile:
        _profile(probe)


def _profile(probe):
    """In a pass of its own, since profiling slows it."""
    peers.CACHE.mkdir(parents=True, exist_ok=True)
    probe("library.w", profile=(path := str(peers.CACHE / "w.prof")))
    stats = pstats.Stats(path, stream=sys.stderr)
    stats.sort_stats("tottime").print_stats(30)
    stats.sort_stats("cumulative").print_stats("perdure/", 40)


def sqlite(lab):
    """W on SQLite, against Postgres"""
    runs = lab.size(200, 6)
    results = lab.alternately(
        {
            "SQLite": lambda: lab.probe("library.w", url=f"sqlite:///{lab.new_folder()}/w.db", runs=runs),
            "Postgres": lambda: lab.probe_afresh("library.w", runs=runs),
        }
    )
    ours, theirs = results.values()
    yield Row("W on SQLite: runs/s, at its best", best_rates(ours), "Postgres", best_rates(theirs))
    yield Row("W on SQLite: p50 ms", column(ours, "p50_ms"), "Postgres", column(theirs, "p50_ms"))
