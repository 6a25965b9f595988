"""The counts from which a database's capacity is worked out."""

from benchmarks.report import Row, column

_AGENTS = {"w": "W", "gated": "One approved write"}
_COUNTS = {"commits": "commits a run", "wal_kb": "KB of WAL a run", "stored_kb": "KB stored a run"}


def capacity(lab):
    """Commits, WAL and stored bytes a run, with a separate worker"""
    for agent, label in _AGENTS.items():
        results = [_costs(lab, agent) for _ in range(lab.passes)]
        for key, count in _COUNTS.items():
            yield Row(f"{label}: {count}", column(results, key))


def _costs(lab, agent):
    with lab.service() as service:
        # Renewals are commits too, and how many there are depends on the time taken and not on the runs.
        service.worker(env={"PERDURE_LEASE_SECONDS": 300})
        where = {"url": service.database_url, "config": str(service.config_path)}
        return lab.probe("capacity.costs", **where, agent=agent, runs=lab.size(200, 2))
