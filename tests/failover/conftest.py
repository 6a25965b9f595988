import contextlib

import pytest

from tests.failover.support import Bank, Timeline, copy_sqlite
from tests.support.event_types import checking_events


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
async def timeline(database_url, request, tmp_path_factory):
    with checking_events(), contextlib.ExitStack() as copies:

        def copy(url):
            if url.startswith("sqlite"):
                return copy_sqlite(url, tmp_path_factory.mktemp("backup"))
            return copies.enter_context(request.getfixturevalue("postgres_server").database(url))

        async with contextlib.aclosing(Timeline(database_url, copy)) as timeline:
            yield timeline
