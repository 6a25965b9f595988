"""Each check of forks, schedules and tenants' policies fails on a record that was made to violate it."""

import pytest

from tests.chaos.effects import CORRECTED, PAYMENT
from tests.chaos.records import Record, found

FORKS, SCHEDULES = "Forks gone astray", "Schedules early, missed or repeated"
BYPASSED, LEAKED = "Tenants' gates bypassed", "Gates of another tenant applied"


class FeatureRecord(Record):
    """`a` is started by a schedule, pays with the two votes that its tenant asks for, and is forked."""

    def __init__(self):
        super().__init__(PAYMENT)
        self.sessions["a"]["tenant"] = "tenant-0"
        self.ask("gate", "tool_call", at=2, voters=["ann", "bob"])
        self.schedules.append({"label": "a", "due_at": 1})
        self._run("a/fork", finished_at=41, follow=False, session="a/fork")
        self.runs[-1] |= {"forked_from": "a", "output": "a/fork1"}
        self.endings.pop("a/fork")
        self.forks.append({"id": "a/fork", "label": "a/fork", "of": "a", "from_step": 2})
        self.kept = self.steps[0] | {"run_id": "a/fork", "data": {"message": dict(self.steps[0]["data"]["message"])}}
        self.given = self.steps[1] | {"run_id": "a/fork", "data": {"arguments": self.arguments, "result": CORRECTED}}
        self.steps += [self.kept, self.given]
        self._reply("a/fork", 3, turn=1, at=40, saw=["a0", CORRECTED])


VIOLATIONS = [
    (FORKS, lambda r: r.kept["data"]["message"].update(content="another reply")),
    (FORKS, lambda r: r.given["data"].update(result="receipt 3")),
    (FORKS, lambda r: r.steps.remove(r.kept)),
    (SCHEDULES, lambda r: r.schedules[0].update(due_at=2)),
    (SCHEDULES, lambda r: r.schedules[0].update(label="never")),
    (SCHEDULES, lambda r: r.runs.append(r.runs[0] | {"id": "twin"})),
    (BYPASSED, lambda r: r.votes.pop()),
    (BYPASSED, lambda r: r.votes[1].update(at=4)),
    (LEAKED, lambda r: r.sessions["a"].update(tenant="tenant-1")),
    (LEAKED, lambda r: r.sessions["a"].update(tenant="tenant-2")),
]


@pytest.mark.parametrize(("title", "spoil"), VIOLATIONS)
def test_a_violation_is_caught(title, spoil):
    record = FeatureRecord()
    assert not found(record)
    spoil(record)
    assert title in found(record)
