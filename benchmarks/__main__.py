"""Runs Perdure and its peers alternately on one Postgres with fsync on, and prints medians, ratios and targets."""

import argparse
import os
import platform
import signal
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import chart, peers, report
from benchmarks.lab import Lab
from benchmarks.measures import MEASURES
from tests.support.environment import private_variables
from tests.support.postgres import query


def parse(arguments):
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="measures:\n" + "\n".join(f"  {name:9} {measure.__doc__}" for name, measure in MEASURES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the measures to take; by default all")
    parser.add_argument("--quick", action="store_true", help="one pass at tiny sizes, to see that it all works")
    parser.add_argument("--passes", type=int, metavar="N", help="by default 3")
    parser.add_argument("--no-peers", action="store_true", help="leave out DBOS and Aegra, so nothing is installed")
    parser.add_argument("--markdown", action="store_true", help="print the table as the manual has it")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the comparisons with peers, as SVG")
    parser.add_argument("--profile", action="store_true", help="after `w`, profile Perdure at 50 runs at once")
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="another checkout, for `start` to compare with")
    options = parser.parse_args(arguments)
    if options.against and not (options.against / "app" / "perdure").is_dir():
        parser.error(f"--against: {options.against} is not a checkout of Perdure")
    if unknown := [name for name in options.names if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]!r}; there are {', '.join(MEASURES)}")
    if options.passes is not None and options.passes < 1:
        parser.error("--passes must be 1 or more")
    if options.profile and options.names and "w" not in options.names:
        parser.error("--profile goes with the measure `w`")
    return options


def conditions(lab):
    postgres = query(lab.cluster.url, "SHOW server_version")[0][0].split()[0]
    others = [f"{name} {version(name)}" for name in ("langgraph", "langchain", "langchain-openai", "openai")]
    others += [requirement.replace("==", " ") for requirement, _ in peers.PEERS.values() if lab.peers]
    return (
        f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, load {psutil.getloadavg()[0]:.1f} at the start. "
        f"Python {platform.python_version()}, Postgres {postgres}, perdure {version('perdure')}, {', '.join(others)}. "
        + ("Tiny sizes: these figures mean nothing." if lab.quick else f"Passes: {lab.passes}.")
    )


def main(arguments=None):
    """The exit status is 1 if a measure could not be taken. A missed target is only reported."""
    options, rows, failed = parse(arguments), [], []
    for name in private_variables():
        del os.environ[name]
    passes = options.passes or (1 if options.quick else 3)
    against = options.against and options.against.resolve()
    with Lab(
        quick=options.quick, passes=passes, peers=not options.no_peers, profile=options.profile, against=against
    ) as lab:
        heading = conditions(lab)
        for name in dict.fromkeys(options.names or MEASURES):
            print(f"{name}: {MEASURES[name].__doc__}", file=sys.stderr)
            began = time.monotonic()
            try:
                rows += MEASURES[name](lab)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            print(f"{name}: took {time.monotonic() - began:.0f} s", file=sys.stderr)
    print(heading, report.table(rows, markdown=options.markdown, judging=not options.quick), sep="\n\n")
    if options.chart:
        options.chart.write_text(chart.svg(rows), encoding="utf-8")
    if failed:
        print(f"\nNot measured, because of the errors above: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Postgres and the workers are stopped too
    sys.exit(main())
