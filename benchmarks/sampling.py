"""Where this process's CPU goes, by package. Unlike cProfile, sampling does not slow small functions down."""

import contextlib
import gc
import signal
import sys
import time
from collections import Counter

COLLECTOR, LOOP = "Python's garbage collector", "The event loop, and the rest"
_INTERVAL = 0.001


@contextlib.contextmanager
def by_package():
    """Yields seconds by package, complete once the block ends. The standard library's time goes to its caller."""
    seconds, last, collecting_since = Counter(), time.process_time(), None

    def sample(_signal, frame):
        nonlocal last
        if collecting_since is None:
            now = time.process_time()
            seconds[_package(frame)] += now - last
            last = now

    def collected(phase, _info):
        nonlocal last, collecting_since
        if phase == "start":
            collecting_since = time.process_time()
        else:
            seconds[COLLECTOR] += (took := time.process_time() - collecting_since)
            last, collecting_since = last + took, None

    before = signal.signal(signal.SIGPROF, sample)
    gc.callbacks.append(collected)
    signal.setitimer(signal.ITIMER_PROF, _INTERVAL, _INTERVAL)
    try:
        yield seconds
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        gc.callbacks.remove(collected)
        signal.signal(signal.SIGPROF, before)


def _package(frame):
    while frame:
        top, *rest = frame.f_globals.get("__name__", "").split(".")
        if top == "perdure":
            return ".".join([top, *rest[:1]])
        if top not in sys.stdlib_module_names and top not in ("", "__main__", "benchmarks", "uvloop"):
            return top
        frame = frame.f_back
    return LOOP
