"""Shows a run's events as they happen, with sub-agents indented under their callers."""

from perdure.cli import terminal
from perdure.cli.terminal import one_line
from perdure.records import Event
from perdure.runs.wording.decisions import result_of


class Progress:
    def __init__(self) -> None:
        self.has_shown_answer = False
        self._writer: str | None = None
        """The run whose text the cursor is in the middle of."""
        self._streamed: set[str] = set()

    def show(self, event: Event) -> None:
        data, margin = event.data, "  | " * len(event.parents)
        if event.type == "model.delta":
            self._streamed.add(event.run_id)
            self._write(event, margin, data["text"])
        elif event.type == "model.started":
            self._streamed.discard(event.run_id)
        elif event.type == "model.finished":
            if event.run_id not in self._streamed and data.get("text"):
                self._write(event, margin, terminal.as_text(data["text"]))
            self.end_line()
            if not event.parents:
                self.has_shown_answer = bool(data.get("text")) and not data.get("tools")
        elif described := _describe(event):
            self.end_line()
            terminal.say(margin + described[0], described[1])

    def end_line(self) -> None:
        if self._writer:
            self._writer = None
            terminal.say()

    def _write(self, event: Event, margin: str, text: str) -> None:
        if self._writer != event.run_id:
            self.end_line()
            terminal.say(f"{margin}{one_line(event.agent)}: " if margin else "", "dim", end="")
            self._writer = event.run_id
        terminal.say(text.replace("\n", "\n" + margin), end="")


def _describe(event: Event) -> tuple[str, str] | None:
    data = event.data
    tool = one_line(data.get("tool") or "input")
    match event.type:
        case "tool.started":
            return f"-> {tool} {one_line(data.get('arguments'))}", "cyan"
        case "tool.finished":
            return f"<- {tool}: {one_line(data.get('result'))}", "red" if data.get("is_error") else "dim"
        case "tool.retrying" | "model.retrying":
            return (
                f"!  {one_line(data.get('tool', 'The model'))} will be tried again: {one_line(data.get('error'))}",
                "yellow",
            )
        case "approval.requested":
            return f"?  {tool} needs a decision", "yellow"
        case "approval.decided" | "approval.voted":
            vote = data["vote"]
            more = "; it needs more votes" if event.type == "approval.voted" else ""
            chosen = result_of(data["kind"], vote["decision"]).label
            return f"=  {tool}: {chosen}, by {one_line(vote['principal'])}{more}", "yellow"
        case "approval.stage_opened":
            return f"?  {tool} needs a decision in stage {data['stage']}", "yellow"
        case "approval.reassigned":
            return f"=  {tool}: reassigned to {one_line(data['reassignment']['to'])}", "yellow"
        case "approval.expired" | "approval.escalated" | "approval.cancelled":
            return f"=  {tool}: the question was {event.type.removeprefix('approval.')}", "yellow"
        case "run.taken_over":
            return "!  Taken over from a worker that stopped", "yellow"
        case "run.queued" if event.parents:
            return f"{one_line(event.agent)} starts", "magenta"
        case "run.completed" | "run.cancelled" | "run.failed" if event.parents:
            why = f": {one_line(data['error']['message'])}" if "error" in data else ""
            return f"{one_line(event.agent)} {event.type.removeprefix('run.')}{why}", "magenta"
    return None
