import runpy

import pytest

from tests.support.environment import REPOSITORY

FOLDER = REPOSITORY / "examples" / "in_bounds"
SHOWN = {
    "budgets": ["Reminded Bob\nbudget_exceeded", "Reminded Cy\nAll three are reminded."],
    "guards": ["flag_injection: change\ntrusted_recipients: deny\nredact_pii: change\n", "write to [email]."],
    "context": ["The whole is in the file tool-results/", "FAILED: out of disk"],
    "output": ["Order(item='lamp', quantity=10)"],
}


@pytest.mark.parametrize("name", SHOWN)
def test_an_example_shows_what_it_is_for(name, monkeypatch, capfd, sqlite_url):
    monkeypatch.setenv("PERDURE_DATABASE_URL", sqlite_url)
    monkeypatch.syspath_prepend(FOLDER)
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    shown = capfd.readouterr().out
    assert [text for text in SHOWN[name] if text not in shown] == [], shown
