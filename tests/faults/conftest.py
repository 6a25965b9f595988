import pytest

from perdure import faults
from tests.faults.forks import Fleet


@pytest.fixture
async def fleet(database_url, ledger):
    async with Fleet.open(database_url, ledger) as fleet:
        yield fleet


@pytest.fixture
def hooks():
    yield faults.hooks
    faults.hooks.clear()
