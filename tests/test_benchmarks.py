"""The benchmarks still run and check their answers. Nothing here looks at a time."""

import asyncio
import importlib
import json
from xml.etree import ElementTree

import pytest

from benchmarks import chart, report
from benchmarks.__main__ import parse
from benchmarks.lab import Lab
from benchmarks.measures import MEASURES
from benchmarks.report import Row


class InProcessLab(Lab):
    """Spares each probe the start of a process."""

    def probe(self, name, **arguments):
        module, function = name.split(".")
        probe = getattr(importlib.import_module(f"benchmarks.probes.{module}"), function)
        return json.loads(json.dumps(asyncio.run(probe(**arguments))))


@pytest.fixture(scope="module")
def lab():
    with InProcessLab(quick=True, passes=1, peers=False) as lab:
        yield lab


SLOW = ("waking", "long", "capacity", "parked", "history", "search", "indexes", "batch", "r", "profile", "start")


@pytest.mark.parametrize("name", ["w", "workflow", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_a_measure_gives_figures(lab, name):
    rows = list(MEASURES[name](lab))
    assert rows and all(row.samples for row in rows)
    counted = [row for row in rows if "SQL statements" in row.label]
    assert all(min(row.samples + row.their_samples) > 0 for row in counted)


def test_a_wrong_answer_fails_the_measure(lab, monkeypatch):
    monkeypatch.setattr("benchmarks.desk.saying", lambda text: {"role": "assistant", "content": "Wrong"})
    with pytest.raises(AssertionError, match="a run gave 'Wrong'"):
        lab.probe_afresh("library.w", runs=2)


def test_a_probe_runs_in_a_process_of_its_own(lab):
    with pytest.raises(RuntimeError, match="missing 2 required positional arguments"):
        Lab.probe(lab, "over_http.approval_ms", system="perdure", runs=1)


def test_targets_judge_the_ratio_of_medians_or_else_the_figure():
    rows = [Row("Rate", [90, 150, 400], "Peer", [100], at_least=1.5), Row("Size", [13], at_most=12), Row("Note", [1])]
    assert report.table(rows, markdown=True, judging=True).splitlines()[2:] == [
        "| Rate | 150 (90 to 400) | Peer: 100 | 1.50 | at least 1.5 times | pass |",
        "| Size | 13 |  |  | at most 12 | MISS |",
        "| Note | 1 |  |  |  |  |",
    ]


def test_the_chart_draws_medians_to_one_scale():
    label = next(iter(chart.PANELS))
    rows = [Row(label, [90, 100, 125], name, samples) for name, samples in (("A & B", [50]), ("C", [25]))]
    [panel] = ElementTree.fromstring(chart.svg([*rows, Row("Other", [1], "D", [2])])).iterfind("{*}g")
    assert [text.text for text in panel.iterfind("{*}text")][1:] == ["Perdure", "100", "A & B", "50", "C", "25"]
    assert [float(bar.get("width")) for bar in panel.iterfind("{*}rect")] == [200, 100, 50]


def test_an_unknown_measure_is_refused(capsys):
    with pytest.raises(SystemExit):
        parse(["speed"])
    assert "there is no measure 'speed'" in capsys.readouterr().err
