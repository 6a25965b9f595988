"""Through the REST API, against Aegra's."""

import contextlib
from functools import partial

from benchmarks import peers
from benchmarks.measures.throughput import best_rates
from benchmarks.report import Row, column


@contextlib.contextmanager
def _servers(lab, *, separate_worker):
    """Each system's address, and its database."""
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(lab.service())
        if separate_worker:
            service.worker()
        origin = service.serve(worker=not separate_worker).url
        servers = {"perdure": ({"origin": origin, "key": service.admin_key}, service.database_url)}
        if lab.peers:
            url = stack.enter_context(lab.database(ours=False))
            servers["aegra"] = {"origin": stack.enter_context(peers.aegra(lab, url)), "key": None}, url
        yield servers


def http(lab):
    """W over HTTP, against Aegra"""
    probe = partial(lab.probe, "over_http.w", runs=lab.size(200, 6))
    with _servers(lab, separate_worker=False) as servers:
        results = lab.alternately(
            {name: partial(probe, system=name, url=url, **at) for name, (at, url) in servers.items()}
        )
    ours, theirs = results["perdure"], results.get("aegra", [])
    target = 3 if theirs else None
    yield Row("W over HTTP: runs/s, each at its best", best_rates(ours), "Aegra", theirs and best_rates(theirs), target)
    for key, label in (("p50_ms", "p50 ms, one at a time"), ("statements", "SQL statements a run")):
        yield Row(f"W over HTTP: {label}", column(ours, key), "Aegra", column(theirs, key))


def approval(lab):
    """From an approval to its tool, against Aegra"""
    probe = partial(lab.probe, "over_http.approval_ms", runs=lab.size(40, 2))
    with _servers(lab, separate_worker=True) as servers:
        results = lab.alternately({name: partial(probe, system=name, **at) for name, (at, _) in servers.items()})
    ours, theirs = results["perdure"], results.get("aegra")
    yield Row("Approval posted to tool started: p50 ms", ours, "Aegra", theirs, at_most=1 if theirs else None)
