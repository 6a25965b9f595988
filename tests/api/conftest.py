import pytest

from tests.api.support import SHOP, Api


@pytest.fixture
async def api(engines, ledger):
    return Api(await engines.start(**SHOP, builtins=["write_file"]))


@pytest.fixture
async def admin(api):
    return await api.client()
