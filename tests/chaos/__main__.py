"""Crash workers, servers and the database under load, and check the promises. Exits 1 on a violation."""

import argparse
import contextlib
import gc
import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.chaos.audit import Audit
from tests.chaos.cluster.namespaces import run_inside
from tests.chaos.evidence import Evidence
from tests.chaos.experiment import conduct
from tests.chaos.markdown import markdown
from tests.chaos.options import ClusterOptions, Options, options_of
from tests.chaos.report import late_takeovers, progress, report
from tests.support.programs import MissingService

_SETTING_UP_AND_ENDING = 900
"""Seconds that a cluster gets beyond its load, before it is killed."""


def _at_least(least, kind=int):
    def number(text):
        if not least <= (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return value

    return number


def _parser(in_a_cluster):
    parser = argparse.ArgumentParser(
        prog="python -m tests.chaos", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--seed", type=int, help="fixes the workload and the order of the faults")
    add("--runs", type=_at_least(1), help="top-level runs")
    add("--faults", type=_at_least(0), help="a whole rolling deploy counts as one")
    add("--time-limit", type=_at_least(1, float), help="seconds of load, after which no run or fault is started")
    add("--cluster", action="store_true", help="use Patroni and a network namespace for each host; it has more options")
    if in_a_cluster:
        add("--replication", choices=["synchronous", "asynchronous"], help="whether a commit waits for a replica")
        add("--failovers", type=_at_least(0), help="how many of the faults are failovers")
        add("--rate", type=_at_least(1, float), help="runs to start each second")
        add("--sessions", type=_at_least(1), help="no run is started while this many sessions are under way")
        add("--no-upgrade", action="store_true", help="begin with this code, and not with the last release")
        add("--unnoticed", action="store_true", help="keep Perdure from noticing a failover: the audit should fail")
    else:
        add("--database", choices=["postgres", "sqlite"], help="Postgres is a throwaway cluster, with fsync on")
    add("--workers", type=_at_least(1), help="worker processes, besides the worker in one of the two servers")
    add("--tenants", type=_at_least(1), help="tenants to spread the work over")
    add("--lease", type=_at_least(1, float), help="seconds")
    add("--patience", type=_at_least(1, float), help="give up after this many seconds in which no job has ended")
    add("--no-fence", action="store_true", help="break the fence in every worker: the audit should fail")
    add("--keep", action="store_true", help="keep the logs, the ledger and the evidence even if all is well")
    add("--markdown", action="store_true", help="print the report as the Results section of docs/internals/chaos.md")
    add("--audit", type=Path, metavar="FOLDER", help="run nothing, and audit the evidence that a run has kept")
    parser.set_defaults(**vars(ClusterOptions() if in_a_cluster else Options()))
    return parser


def main():
    parser = _parser("--cluster" in sys.argv)
    arguments = vars(parser.parse_args())
    keep, as_markdown, kept = arguments.pop("keep"), arguments.pop("markdown"), arguments.pop("audit")
    options = (ClusterOptions if arguments.pop("cluster") else Options)(**arguments)
    if kept:
        if not Evidence.is_in(kept):
            parser.error(f"{kept} has no evidence of a run")
        return _audit(Evidence.load(kept), kept, as_markdown)
    for number in (signal.SIGTERM, signal.SIGHUP):  # clean up as for Ctrl-C
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    folder = Path(tempfile.mkdtemp(prefix="perdure-chaos-"))
    progress(f"logs and the ledger are in {folder}")
    try:
        is_cluster = isinstance(options, ClusterOptions)
        evidence = _in_a_cluster(options, folder) if is_cluster else conduct(options, folder, progress)
    except KeyboardInterrupt:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
        return 130
    except MissingService as error:
        print(f"{error}.{'' if is_cluster else ' Or use --database sqlite.'}", file=sys.stderr)
        return 2
    if (failed := _audit(evidence, folder, as_markdown)) or keep:
        print(f"\nThe logs, the ledger and the evidence are in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return failed


def _in_a_cluster(options, folder):
    seconds = options.time_limit or 3 * options.runs / options.rate + 30 * options.faults
    with contextlib.suppress(subprocess.TimeoutExpired):
        run_inside(["-m", "tests.chaos.cluster", folder, json.dumps(vars(options))], seconds + _SETTING_UP_AND_ENDING)
    if not Evidence.is_in(folder):
        raise SystemExit(f"The cluster left no evidence. Its logs are in {folder}")
    return Evidence.load(folder)


def _audit(evidence, folder, as_markdown):
    """Print the report, and return the exit status."""
    audit, options = Audit(evidence), options_of(evidence)
    violations = audit.violations()
    late = {"Late takeovers": late_takeovers(evidence, options.lease)}
    (folder / "violations.json").write_text(json.dumps(violations | late, indent=2))
    if as_markdown:
        print(markdown(audit, violations, options))
    else:
        print(f"Seed {options.seed} on {options.database}{', with the fence off' if options.no_fence else ''}\n")
        print(report(audit, violations, options.lease))
    return int(any(violations.values()))


if __name__ == "__main__":
    gc.set_threshold(50_000, 20, 1000)  # each full collection would go through all of the evidence
    sys.exit(main())
