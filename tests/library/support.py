import pytest

from tests.support.scripts import call, say, script

REFUND = script(call("refund", order="A-1"), say("Refunded."))

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
"""For behaviour that is the library's own, and the same on any database."""
