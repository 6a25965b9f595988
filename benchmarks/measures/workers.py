"""What one worker can hold, and what a second one adds."""

import json
import time
from functools import partial

from benchmarks import usage, workload
from benchmarks.report import Row
from tests.support.postgres import query
from tests.support.provider import Hold, ScriptedProvider, Turn
from tests.support.waiting import until

_PATIENCE = 300
_CONNECTIONS = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""


def crowd(lab):
    """1,000 runs at once in one worker, each waiting on a slow remote model"""
    runs, hold, megabytes, connections = lab.size(1000, 10), Hold(), [], []
    with ScriptedProvider() as provider:
        prompt = provider.script(Turn(workload.ANSWER, hold=hold))
        with lab.service(providers={"local": provider.settings}, agents={"slow": {"model": "local/slow"}}) as service:
            worker = service.worker("--concurrency", runs)

            def watch_until(condition, what):
                def sampled():
                    megabytes.append(usage.megabytes(worker))
                    connections.append(_number(service, _CONNECTIONS))
                    return condition()

                until(sampled, what, timeout=_PATIENCE, interval=0.25)

            _queue_at_once(lab, service, agent="slow", runs=runs, text=prompt)
            watch_until(lambda: len(provider.requests) >= runs, "every run to reach the model")
            release_at = time.monotonic() + lab.size(12, 0)  # longer than a lease
            watch_until(lambda: time.monotonic() >= release_at, "the model's delay")
            hold.release()
            watch_until(partial(_all_ended, service), "the runs to end")
            _check_answers(service, runs)
            lost = _number(service, "SELECT count(*) FROM perdure_runs WHERE attempt > 1")
    yield Row(f"{runs:,} runs at once: peak MB", [max(megabytes)], at_most=1000)
    yield Row(f"{runs:,} runs at once: connections", [max(connections)], at_most=20)
    yield Row(f"{runs:,} runs at once: runs claimed twice", [lost], at_most=0)


def two_workers(lab):
    """W from a full queue: two workers against one"""
    runs = lab.size(600, 20)

    def rate(workers):
        with lab.service() as service:
            for _ in range(workers):
                service.worker()
            _queue_at_once(lab, service, agent="w", runs=runs)
            until(partial(_all_ended, service), "the runs to end", timeout=_PATIENCE, interval=0.5)
            _check_answers(service, runs)
            seconds = _number(
                service, "SELECT extract(epoch FROM max(finished_at) - min(started_at)) FROM perdure_runs"
            )
            return runs / float(seconds)

    results = lab.alternately({count: partial(rate, count) for count in (1, 2)})
    yield Row("W from a full queue: runs/s, two workers", results[2], "one", results[1])


def memory(lab):
    """A worker's memory after 50,000 runs, against 5,000"""
    few, many = lab.size((5000, 50_000), (2, 20))
    early, late = lab.probe_afresh("library.memory", marks=[few, many])
    yield Row(f"A worker after {many:,} runs: MB", [late], f"after {few:,}", [early], at_most=1.2)


def _queue_at_once(lab, service, **arguments):
    """Submitted to a queue that nobody serves and then moved, so that submitting is no part of the figures."""
    lab.probe_service("enqueue", service, queue="held", **arguments)
    query(service.database_url, "UPDATE perdure_runs SET queue = 'default'")


def _number(service, statement):
    return query(service.database_url, statement)[0][0]


def _all_ended(service):
    return not _number(service, "SELECT count(*) FROM perdure_runs WHERE finished_at IS NULL")


def _check_answers(service, runs):
    outcomes = query(service.database_url, "SELECT coalesce(error, output), count(*) FROM perdure_runs GROUP BY 1")
    workload.expect(outcomes, [(json.dumps(workload.ANSWER), runs)])
