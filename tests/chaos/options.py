"""What can be chosen about an experiment. `python -m tests.chaos --help` explains each option."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    seed: int = 1
    runs: int = 5000
    faults: int = 100
    database: str = "postgres"
    workers: int = 2
    tenants: int = 3
    lease: float = 3
    patience: float = 90
    time_limit: float | None = None
    no_fence: bool = False


@dataclass(frozen=True)
class ClusterOptions(Options):
    faults: int = 50
    replication: str = "synchronous"
    failovers: int = 4
    rate: float = 20
    sessions: int = 200
    no_upgrade: bool = False
    unnoticed: bool = False


def options_of(evidence):
    return (ClusterOptions if "replication" in evidence.options else Options)(**evidence.options)
