"""Workload W: four model turns and three read-only tool calls, all instant. Peers import this too."""

import hashlib

QUESTION = "Fetch the three parcels and tell me how they are doing."
ANSWER = "The three parcels are on their way, and on time."
CALLS = 3
RECORD = hashlib.shake_128(b"parcel").hexdigest(100)
"""A tool's result, 200 characters."""


def expect(got, wanted):
    if got != wanted:
        raise AssertionError(f"a run gave {got!r}, not {wanted!r}")


def next_call(results):
    """The number to look up, given the tool results so far. None means that the model answers."""
    expect(results, [RECORD] * len(results))
    return len(results) if len(results) < CALLS else None
