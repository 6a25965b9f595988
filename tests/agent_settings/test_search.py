"""Searching the revisions of an agent's settings."""

from tests.approvers.support import Office
from tests.support.client import body_of


async def test_each_word_is_part_of_the_settings_or_of_their_authors_name(engines):
    office = await Office.open_with(engines, True)
    for name, instructions in [("ann", "Be brief."), ("bob", "Grüße first.")]:
        admin = await office.client("admin", name=name)
        body_of(await admin.put("/v1/agents/main/settings", json={"instructions": instructions}))
    for q, expected in {"": [2, 1], "BRIEF": [1], "bo GRÜ": [2], "bob brief": []}.items():
        page = await office.ops.read("/v1/agents/main/settings/revisions", q=q)
        assert [each["revision"] for each in page["data"]] == expected
