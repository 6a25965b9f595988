"""However replies are cut up, cut off or followed by calls, a stream adds up to the whole answer or says it can't."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.api.chat.text import HELD_CHARACTERS, AnswerChanged, AnswerText
from perdure.records import Event

pieces = st.lists(st.builds(str.__mul__, st.sampled_from("ab"), st.sampled_from([1, 99, 100, 201])), max_size=3)
turns = st.lists(st.tuples(st.lists(pieces, max_size=2), pieces), min_size=1, max_size=3)


def event(kind, run_id="root", **data):
    return Event(id=1, type=kind, at="2026-01-01T00:00:00Z", run_id=run_id, agent="main", data=data)


def text_of(turns, is_live):
    text, said = AnswerText("root", is_checked=False, is_live=is_live), []
    for number, (cut_off, reply) in enumerate(turns, 1):
        for attempt in (*cut_off, reply):
            said.append(text.add(event("model.started")))
            said += [text.add(event("model.delta", text=piece)) for piece in attempt]
        calls = {"tools": ["lookup"]} if number < len(turns) else {}
        said.append(text.add(event("model.finished", text="".join(reply), **calls)))
        said.append(text.add(event("model.delta", "child", text="c" * 999)))
    return "".join([*said, text.finish("".join(turns[-1][1]))])


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(turns)
def test_a_stream_adds_up(turns):
    *remarks, answer = ["".join(reply) for _, reply in turns]
    whole = "\n\n".join([*(remark for remark in remarks if len(remark) > HELD_CHARACTERS), answer])
    assert text_of(turns, is_live=False) == whole
    try:
        assert text_of(turns, is_live=True) == whole
    except AnswerChanged:
        assert any(len("".join(attempt)) > HELD_CHARACTERS for cut_off, _ in turns for attempt in cut_off)


def test_only_a_contradiction_is_an_error():
    assert text_of([([["a" * 201]], ["a" * 201, "b"])], is_live=True) == "a" * 201 + "b"
    with pytest.raises(AnswerChanged):
        text_of([([["a" * 201]], ["b" * 201])], is_live=True)
