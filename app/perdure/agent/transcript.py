"""Turns journals into a conversation that any provider accepts, however a run was cut short."""

import json
from collections.abc import Mapping

from perdure.runs.journal import StepRow
from perdure.runs.rows import RunRow
from perdure.text import Json, digest, dumps

NOT_RUN = "Error: the run was stopped before this call was made. Nothing was done."
UNFINISHED = "Error: the run was stopped before this call finished."
MAY_HAVE_HAPPENED = (
    "Error: this call was cut off, so it may or may not have taken effect. Find out before you make it again."
)


class Transcript:
    """Grows a turn at a time, so a long run never reads its journal again."""

    def __init__(self) -> None:
        self.messages: list[Json] = []
        self.has_content_parts = False
        self._call_ids: set[str] = set()

    def add_earlier_run(self, run: RunRow, steps: list[StepRow]) -> None:
        self.add_input(run)
        self.add_steps({step.seq: step for step in steps}, 1, steps[-1].seq + 1 if steps else 1)
        if run.status == "cancelled" and run.output:
            self.messages.append({"role": "assistant", "content": run.output})

    def add_input(self, run: RunRow) -> None:
        self.messages.append({"role": "user", "content": run.input})
        self.has_content_parts |= not isinstance(run.input, str)

    def add_steps(self, steps: Mapping[int, StepRow], start: int, stop: int) -> None:
        """A reply brings its calls' results with it, wherever they stand."""
        for seq in range(start, stop):
            step = steps.get(seq)
            if step and step.finished and "message" in step.data:
                self._add_message(step, steps)

    def _add_message(self, step: StepRow, steps: Mapping[int, StepRow]) -> None:
        calls = [self._sendable(call, steps.get(seq)) for seq, call in enumerate(step.calls, step.seq + 1)]
        self.messages.append(step.data["message"] | ({"tool_calls": calls} if calls else {}))
        for seq, call in enumerate(calls, step.seq + 1):
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": _result(steps.get(seq))})

    def _sendable(self, call: Json, step: StepRow | None) -> Json:
        """The provider's id is kept where it can be, since some carry a signature."""
        call_id, function = call["id"], call["function"]
        while not call_id.strip() or call_id in self._call_ids:
            call_id = digest([call_id, len(self._call_ids)])[:9]  # Mistral takes nine letters and digits only
        self._call_ids.add(call_id)
        if not function["name"]:
            function = function | {"name": "unnamed"}
        if step and step.data.get("edited"):  # or the model would tell the user of a call that was never made
            function = function | {"arguments": dumps(step.data["arguments"])}
        elif not _is_json_object(function["arguments"]):
            function = function | {"arguments": "{}"}  # the call's result quotes what was wrong
        return call | {"id": call_id, "function": function}


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _result(step: StepRow | None) -> str:
    if step is None:
        return UNFINISHED
    if step.finished:
        return str(step.data["result"])
    if "intent" in step.data:
        return MAY_HAVE_HAPPENED
    if "child_run_id" in step.data:
        return f"{UNFINISHED} Some of its work may have been done."
    return NOT_RUN if step.data.get("waiting_for") == "approval" else UNFINISHED
