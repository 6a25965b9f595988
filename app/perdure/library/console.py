"""A listener that shows runs in a terminal."""

import sys
import threading
from typing import Any, TextIO

from perdure.library.listeners import EventListener
from perdure.records import Event
from perdure.runs.wording.decisions import result_of
from perdure.runs.wording.questions import MAY_REPEAT_A_WRITE
from perdure.runs.wording.steps import of_event
from perdure.text import dumps, printable, shortened


class ConsoleListener(EventListener):
    """One line an event, indented by how deeply its agent is nested."""

    def __init__(
        self,
        *,
        show_model_calls: bool = False,
        show_tokens: bool = False,
        width: int = 200,
        file: TextIO | None = None,
        **filters: Any,
    ) -> None:
        """`width` bounds each argument list, result and answer. `filters` are those of `EventListener`."""
        super().__init__(**filters)
        self._model_calls, self._tokens, self._width, self._file = show_model_calls, show_tokens, width, file
        self._writing = threading.Lock()

    def on_event(self, event: Event) -> None:
        if not (said := self._describe(event)):
            return
        # On one line, so that a tool's result can't pass for an event of its own.
        line = "  " * len(event.parents) + printable(" ".join(f"[{event.agent}] {said}".split()))
        file = self._file or sys.stdout
        encoding = getattr(file, "encoding", None) or "utf-8"
        with self._writing:
            print(line.encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)

    def _describe(self, event: Event) -> str | None:
        data, (subject, _, what) = event.data, event.type.partition(".")
        match event.type:
            case "run.started":
                return "started" if data.get("attempt", 1) == 1 else "continues"
            case "run.completed":
                return f"completed: {self._short(data.get('output', ''))}"
            case "run.failed":
                return f"failed: {self._short(data['error']['message'])}"
            case "run.cancelled":
                return "cancelled"
            case "tool.started":
                return f"-> {self._call(data)}"
            case "tool.finished":
                how = "" if (outcome := of_event(data)).code == "finished" else f" {outcome.label.lower()}"
                return f"<- {data['tool']}{how}: {self._short(data['result'])}"
            case "tool.retrying" | "model.retrying":
                return f"retrying {data.get('tool', 'the model')}: {self._short(data.get('error', ''))}"
            case "model.started" if self._model_calls:
                return f"asks {data['model']}"
            case "model.finished":
                return self._reply(data)
            case "approval.requested" if wording := MAY_REPEAT_A_WRITE.get(data["kind"]):
                answers = " ".join(f"[{decision}] {does}." for decision, does in wording.answers.items())
                return f"needs a decision: {self._call(data)}. {wording.question} {answers}"
            case "approval.decided":
                return f"{data['tool'] or 'approval'} {result_of(data['kind'], data['decision']).label.lower()}"
            case "approval.requested":
                return f"needs approval: {self._call(data)}"
            case _ if subject == "approval":
                return f"{data['tool'] or 'approval'} {what}"
        return None

    def _reply(self, data: dict[str, Any]) -> str:
        parts = []
        if self._model_calls:
            parts.append(f"model: {self._short(data.get('text') or 'calls ' + ', '.join(data.get('tools', ())))}")
        if self._tokens:
            usage = data.get("usage", {})
            parts.append(f"({usage.get('input_tokens', 0)} tokens in, {usage.get('output_tokens', 0)} out)")
        return " ".join(parts)

    def _call(self, data: dict[str, Any]) -> str:
        return f"{data['tool'] or 'input'} {self._short(data['arguments'])}"

    def _short(self, value: object) -> str:
        return shortened(value if isinstance(value, str) else dumps(value), self._width)
