"""Workload R, in which the model is behind an OpenAI-compatible API."""

from functools import partial

from benchmarks import peers
from benchmarks.measures.throughput import FIGURES, best_rates
from benchmarks.report import Row, column

KINDS = {"plain": "R", "streamed": "R, streamed", "approval": "R with an approval"}
_RATE_TARGETS = {"plain": 2.5, "streamed": 2.5}
_SMALLEST_SHARE = 0.02


def r(lab):
    """R plain, streamed and with an approval, against LangGraph, DBOS and bare requests"""
    with lab.model_server() as model:
        size = {"runs": 2} if lab.quick else {"seconds": 1.5}
        probe = partial(lab.probe_afresh, model=model, kinds=list(KINDS), **size)
        contenders = {
            "Perdure": partial(probe, "r_perdure.r"),
            "LangGraph": partial(probe, "r_langgraph.r", ours=False),
        }
        if lab.peers:
            contenders["DBOS"] = partial(probe, "r_dbos.r", ours=False, python=peers.python_of("dbos"))
        briefly = {} if lab.quick else {"seconds": 0.4}
        contenders["Bare requests"] = partial(probe, "r_bare.r", ours=False, **briefly)
        results = lab.alternately(contenders)
    for kind, name in KINDS.items():
        others = {system: column(passes, kind) for system, passes in results.items() if kind in passes[0]}
        ours, floor = others.pop("Perdure"), others.pop("Bare requests", None)
        for peer, theirs in others.items():
            label = f"{name}: runs/s, each at its best"
            yield Row(label, best_rates(ours), peer, best_rates(theirs), at_least=_RATE_TARGETS.get(kind))
        for key in ("p50_ms", "cpu_ms"):
            target = 0.6 if (kind, key) == ("plain", "p50_ms") else None
            for peer, theirs in others.items():
                yield Row(f"{name}: {FIGURES[key]}", column(ours, key), peer, column(theirs, key), at_most=target)
        if floor:
            yield Row(f"{name}: runs/s, against the floor", best_rates(ours), "Bare requests", best_rates(floor))
            yield Row(
                f"{name}: p50 ms, against the floor", column(ours, "p50_ms"), "Bare requests", column(floor, "p50_ms")
            )


def profile(lab):
    """Where Perdure's CPU goes in R and W, by package"""
    with lab.model_server() as model:
        found = lab.probe_afresh("r_perdure.profile", model=model, runs=lab.size(600, 20))
    for name, packages in found.items():
        total = sum(packages.values())
        shares = {package: each / total for package, each in packages.items() if each / total >= _SMALLEST_SHARE}
        yield Row(f"{name}: CPU ms a run, while sampled", [total])
        for package in sorted(shares, key=shares.get, reverse=True):
            yield Row(f"{name}: % of the CPU in {package}", [100 * shares[package]])
        yield Row(f"{name}: % of the CPU in packages under 2% each", [100 * (1 - sum(shares.values()))])
