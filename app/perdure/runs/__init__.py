"""Runs: their states and transitions, journal, waits and events. Only this package changes a run's status.

Locks are taken in this order: tenant, session, root run, run, approval. Whoever changes anything in a tree of runs
holds its root, so the rest never contend. A claim is the exception: it skips what is locked and locks nothing else.
"""
