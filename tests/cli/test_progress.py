from datetime import UTC, datetime

from perdure.cli import terminal
from perdure.cli.progress import Progress
from perdure.records import Event


def event(kind, run="root", **data):
    parents = [] if run == "root" else ["root"]
    return Event(id=1, type=kind, at=datetime.now(UTC), run_id=run, agent=run, parents=parents, data=data)


def test_streamed_text_appears_at_once_and_only_once(capsys):
    progress = Progress()
    with terminal.opened(as_json=False):
        progress.show(event("model.delta", text="One, "))
        assert capsys.readouterr().out == "One, "
        progress.show(event("model.delta", text="two."))
        progress.show(event("model.finished", text="One, two."))

    assert capsys.readouterr().out == "two.\n"
    assert progress.has_shown_answer


def test_sub_agents_that_write_together_keep_to_their_own_lines(capsys):
    progress = Progress()
    with terminal.opened(as_json=False):
        for run, text in [("a", "1\n2"), ("b", "3"), ("a", "4")]:
            progress.show(event("model.delta", run, text=text))

    assert capsys.readouterr().out.splitlines() == ["  | a: 1", "  | 2", "  | b: 3", "  | a: 4"]
