"""What another process uses."""

from pathlib import Path

import psutil


def megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 1e6


def cpu_seconds(process):
    """On Linux in nanoseconds, since an idle worker uses only a few of the usual 10 ms ticks."""
    if threads := list(Path(f"/proc/{process.pid}/task").glob("*/schedstat")):
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9
    return sum(psutil.Process(process.pid).cpu_times()[:2])
