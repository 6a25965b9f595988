"""The examples that are one file."""

import os
import runpy
import subprocess
import sys

import pytest

from tests.support.environment import REPOSITORY

EXAMPLES = REPOSITORY / "examples"
SHOWN = {
    "plugin_in_code": ["  [travel.advise] completed: Rain in Oslo. Pack a coat.", "completed: Booked a room"],
    "plugin_on_disk": ["in_stock: 12", "completed: The lamps are worth 238.80."],
    "skill_folders": ["completed: Goods may be returned within 30 days of delivery. 3 words"],
    "sub_agents": ["  [billing] needs approval: refund", "completed: A-1 was lost in transit. A-1 is refunded."],
    "mcp_tools": ["<- convert_time:", "T21:00:00+09:00"],
    "workspace_files": ["sorted.txt: ['apples', 'figs', 'pears']"],
    "builder": ["<- pay: Paid Acme 20.00.", "audit: approval.requested {'to': 'Globex'", "pay rejected"],
}


@pytest.fixture(autouse=True)
def scripted_models(no_real_providers, monkeypatch, sqlite_url):
    monkeypatch.delenv("MODEL", raising=False)
    monkeypatch.setenv("PERDURE_DATABASE_URL", sqlite_url)


def test_every_example_is_tested():
    assert {file.stem for file in EXAMPLES.glob("*.py")} == {*SHOWN, "park_and_resume", "purchase_order", "scripted"}


@pytest.mark.parametrize("name", SHOWN)
def test_an_example_shows_what_it_is_for(name, monkeypatch, capfd):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.delitem(sys.modules, "scripted", raising=False)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    shown = capfd.readouterr()
    assert [text for text in SHOWN[name] if text not in shown.out] == [], shown.out
    assert "The model is scripted" in shown.err


def test_a_later_process_finishes_the_parked_refund(tmp_path):
    def example(*arguments):
        environment = {name: value for name, value in os.environ.items() if name != "PERDURE_DATABASE_URL"}
        command = [sys.executable, EXAMPLES / "park_and_resume.py", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=90)

    assert "Parked on refund" in example()
    assert example("approve") == "completed Paid 40.00 on A-1.\n"
