"""One short seed, with real processes."""

import subprocess
import sys
from multiprocessing import forkserver

import psutil
import pytest

from tests.chaos.audit import Audit
from tests.chaos.experiment import conduct
from tests.chaos.faults import FAULTS
from tests.chaos.markdown import markdown
from tests.chaos.options import Options
from tests.chaos.report import report
from tests.support.environment import REPOSITORY


@pytest.mark.timeout(600)  # only ever reached by a failure, or on a very busy machine
def test_the_promises_hold_under_every_kind_of_fault(tmp_path):
    options = Options(seed=1, runs=80, faults=len(FAULTS), workers=1, tenants=2)
    forkserver.ensure_running()  # it stays, for other tests
    before = set(psutil.Process().children(recursive=True))

    evidence = conduct(options, tmp_path)

    audit = Audit(evidence)
    violations = audit.violations()
    assert not any(violations.values()), f"{report(audit, violations, options.lease)}\n\nThe logs are in {tmp_path}"
    assert len(evidence.endings) >= options.runs
    assert {fault["kind"] for fault in evidence.faults} == FAULTS.keys()
    assert any(event["type"] == "run.taken_over" for event in evidence.events)
    assert {"approval.expired", "signal.received", "node.finished"} <= {event["type"] for event in evidence.events}
    assert any(entry["phase"] == "lost" for entry in evidence.ledger)
    assert {"unknown_outcome", "repeated_write"} <= {approval["kind"] for approval in evidence.approvals}
    assert {"post", "hold", "release"} <= {entry["tool"] for entry in evidence.ledger if entry["phase"] == "effect"}
    assert any(step["kind"] == "node" for step in evidence.steps)
    assert any(run["rollback_of"] for run in evidence.runs)
    assert evidence.forks
    assert {request["accepted"] for request in evidence.webhooks} == {True, False}
    assert markdown(audit, violations, options).startswith('## Results\n\n`make chaos ARGS="--runs 80 --faults 8')
    assert set(psutil.Process().children(recursive=True)) <= before


def test_the_fence_can_still_be_switched_off():
    """In a process of its own, since the patch can't be undone."""
    code = (
        "from tests.chaos import unfence; unfence.switch_off_the_fence(); "
        "print(unfence.commits._FENCED.whereclause, unfence.single_statements.FINISH)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "perdure_runs.id =" in done.stdout
    assert "attempt =" not in done.stdout
