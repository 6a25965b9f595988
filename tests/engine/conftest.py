import pytest

from tests.engine.shop import Shop


@pytest.fixture
def shop():
    shop = Shop()
    yield shop
    shop.release("ship")
