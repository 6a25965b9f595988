import json

import pytest
from typer.testing import CliRunner

from perdure.cli.app import build_app
from tests.support.ledger import FOLDER_VARIABLE
from tests.support.scripts import call, script


class InProcess:
    """Commands called in this process, on a deployment's config and database."""

    def __init__(self):
        self._app = build_app()

    def __call__(self, *arguments, status=0, **options):
        done = CliRunner().invoke(self._app, list(map(str, arguments)), catch_exceptions=False, **options)
        assert done.exit_code == status, done.output
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refuses(self, *arguments, **options):
        """The message."""
        done = self(*arguments, status=2, **options)
        assert done.stdout == ""
        return done.stderr

    def park(self, *arguments, order="A-1"):
        """The ids of a run that waits to refund, and of its approval."""
        run = self.json("run", "--prompt", script(call("refund", order=order, amount=5)), *arguments, status=3)
        return run["id"], run["approvals"][0]["id"]


@pytest.fixture
def database_url(request):
    """SQLite, unless the test is marked `on_both_databases`."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


@pytest.fixture
def perdure(deployment, monkeypatch):
    deployment.configure(approvals={"refund": True})
    monkeypatch.chdir(deployment.folder)
    for name in ("PERDURE_DATABASE_URL", FOLDER_VARIABLE):
        monkeypatch.setenv(name, deployment.environment[name])
    return InProcess()
