"""Where `bash` and skill scripts run."""

from perdure.capabilities.sandbox.base import Executor, Job, Outcome
from perdure.capabilities.sandbox.bubblewrap import BubblewrapExecutor
from perdure.capabilities.sandbox.local import LocalExecutor

__all__ = ["BubblewrapExecutor", "Executor", "Job", "LocalExecutor", "Outcome"]
