import pytest
from prometheus_client.parser import text_string_to_metric_families

from perdure.monitoring.scraping import Scraper
from tests.support import scripts, shop

SHOP = {"tools": [shop.lookup, shop.refund], "approvals": {"refund": True}}
LOOKUP, REFUND = scripts.call("lookup", order="A-1"), scripts.call("refund", order="A-1", amount=5)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


async def priced_model(messages, tools):
    return await scripts.model(messages, tools) | {"usage": {"input_tokens": 10, "output_tokens": 3, "cost_usd": 0.25}}


class Samples:
    def __init__(self, text):
        self.text = text
        self._all = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def get(self, metric, /, **labels):
        """The sum of the series with these labels, or None if there is none."""
        found = [s.value for s in self._all if s.name == f"perdure_{metric}" and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    def since(self, before, metric, /, **labels):
        return (self.get(metric, **labels) or 0) - (before.get(metric, **labels) or 0)


async def scrape(engine):
    return Samples((await Scraper(engine.database, "default").scrape()).decode())
