"""A run's report as the Results section of docs/internals/chaos.md."""

import os
import platform
import re
import subprocess
import textwrap
from pathlib import Path

from tests.chaos.options import ClusterOptions
from tests.chaos.report import examples, tables
from tests.support.environment import REPOSITORY


def markdown(audit, violations, options):
    """Any run but the plain one is a subsection."""
    count = sum(map(len, violations.values()))
    summary = (
        f"`{_command(options)}` found {count or 'no'} violation{'' if count == 1 else 's'}. It ran with seed "
        f"{options.seed}, {_commit()} and {audit.evidence.database}, on {os.cpu_count()} cores ({_processor()})."
    )
    happened, counts, timing = tables(audit, violations, options.lease)
    sections = [_heading(options), textwrap.fill(summary, 120)]
    if options.no_fence or getattr(options, "unnoticed", False):
        sections.append(_table("Check", "Violations", {title: number for title, number in counts.items() if number}))
    else:
        sections += [_table("Check", "Violations", counts), _table("Measure", "Value", happened | timing)]
        sections += [f"```text\n{example}\n```" for example in examples(violations)]
    return "\n\n".join(sections) + "\n"


def _heading(options):
    if options.no_fence:
        return "### With the fence off"
    if not isinstance(options, ClusterOptions):
        return "## Results"
    return "### With failovers unnoticed" if options.unnoticed else f"### With {options.replication} replication"


def _table(left, right, rows):
    return "\n".join([f"| {left} | {right} |", "|---|---|", *(f"| {key} | {value} |" for key, value in rows.items())])


def _command(options):
    changed = {name: value for name, value in vars(options).items() if value != getattr(type(options), name)}
    flags = (
        f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}".removesuffix(".0"))
        for name, value in changed.items()
    )
    target = "make chaos-cluster" if isinstance(options, ClusterOptions) else "make chaos"
    return f'{target} ARGS="{" ".join(flags)}"' if changed else target


def _commit():
    command = ["git", "describe", "--always", "--dirty"]
    found = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False).stdout.strip()
    return f"commit {found}" if found else "an unknown commit"


def _processor():
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return named[1] if named else platform.machine()
