"""What a model is told of a call whose outcome was unknown."""

from types import SimpleNamespace

import pytest

from perdure.runs import outcomes
from perdure.runs.result_text import outcome_text


@pytest.mark.parametrize(
    ("outcome", "said"),
    [
        (outcomes.Unknown(), "may or may not have taken effect"),
        (outcomes.NoEffect(""), "did not take effect"),
        (outcomes.Refused("expired", ""), "An earlier attempt may have taken effect"),
    ],
)
def test_the_words_hold_for_a_database_that_went_back_in_time(outcome, said):
    text = outcome_text(SimpleNamespace(name="pay", shown=None, outcome=outcome, took_effect=None))
    assert said in text and "cut off" not in text
