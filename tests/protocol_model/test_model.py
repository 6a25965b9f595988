import pytest

from tests.protocol_model.quint import FOLDER, OBSERVATIONS, RARE, play_scenarios, walk


def test_the_promises_hold_with_every_safeguard_and_break_without_one():
    reached = {name for name, count in walk("init", walks=200, seed=1).items() if count}
    assert reached == set(OBSERVATIONS) - RARE


@pytest.mark.slow
def test_each_scenario_goes_as_it_says():
    assert play_scenarios() == (FOLDER / "scenarios.qnt").read_text().count("Test =")
