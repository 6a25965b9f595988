"""A model that plays a script, and records what it was asked."""

import copy
import json
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from perdure.models.base import ModelError, ModelReply, ModelRequest, OnText
from perdure.text import Json


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json


def call(tool: str, /, **arguments: Any) -> Call:
    """A turn that calls a tool. A list of them is one turn with several calls."""
    return Call(tool, arguments)


@dataclass(frozen=True)
class RecordedRequest:
    messages: list[Json]
    """In the OpenAI chat shape."""
    tools: list[str]
    """The names of those on offer."""

    @property
    def system(self) -> str:
        return "\n\n".join(message["content"] for message in self.messages if message["role"] == "system")

    @property
    def results(self) -> list[str]:
        """What the calls of the turn before returned."""
        replies = [at for at, message in enumerate(self.messages) if message["role"] == "assistant"]
        return [m["content"] for m in self.messages[max(replies, default=0) :] if m["role"] == "tool"]


class ScriptedModel:
    """Gives its turns in order, one for each request, over any number of runs.

    A turn is a text; a `call(...)` or a list of them; a dict, which is answered as JSON; an exception, which fails
    the request; or a function from the `RecordedRequest` to any of those.

    Memory's and improvement's extractions take no turn. They are answered with `facts` and `signals`.
    """

    def __init__(
        self,
        *turns: object,
        facts: Iterable[str] = (),
        signals: Iterable[Mapping[str, str]] = (),
        input_tokens: int = 0,
        output_tokens: int = 0,
        cost_usd: float = 0,
    ) -> None:
        """The usage is that of each reply."""
        self.requests: list[RecordedRequest] = []
        self.extractions: list[RecordedRequest] = []
        self._turns: deque[object] = deque()
        self._extracted = {"perdure_facts": {"facts": [*facts]}, "perdure_signals": {"signals": [*map(dict, signals)]}}
        self._usage = ModelReply({}, "stop", input_tokens, output_tokens, cost_usd)
        self.then(*turns)

    def then(self, *turns: object) -> None:
        """Add turns to the end of the script."""
        for turn in turns:
            if not (callable(turn) or isinstance(turn, Exception)):
                _message(turn, 0)  # so that a mistake is raised where it was written
        self._turns += turns

    @property
    def remaining(self) -> int:
        """How many turns have not been played."""
        return len(self._turns)

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        asked = RecordedRequest(copy.deepcopy(request.messages), [tool["function"]["name"] for tool in request.tools])
        if extracted := self._extracted.get((request.output_schema or {}).get("title", "")):
            self.extractions.append(asked)
            return replace(self._usage, message=_message(extracted, 0))
        self.requests.append(asked)
        if not self._turns:
            last = str(asked.messages[-1].get("content"))[:200]
            raise ModelError(f"The script has no turn for request {len(self.requests)}, which ends with {last!r}")
        turn = self._turns.popleft()
        try:
            turn = turn(asked) if callable(turn) else turn
            if isinstance(turn, Exception):
                raise turn
            message = _message(turn, len(self.requests))
        except ModelError:
            raise
        except Exception as error:
            passing = isinstance(error, TimeoutError | ConnectionError)
            raise ModelError(f"The script raised {type(error).__name__}: {error}", retryable=passing) from error
        if on_text and message["content"]:
            on_text(message["content"])
        return replace(self._usage, message=message, finish_reason="tool_calls" if "tool_calls" in message else "stop")


def _message(turn: object, number: int) -> Json:
    if isinstance(turn, str | dict):
        return {"role": "assistant", "content": turn if isinstance(turn, str) else json.dumps(turn)}
    calls: list[Any] = [*turn] if isinstance(turn, list | tuple) else [turn]
    if not calls or not all(isinstance(each, Call) for each in calls):
        raise TypeError(f"A turn is a text, a dict, call(...), a list of calls, an exception or a function: {turn!r}")
    functions = [{"name": each.tool, "arguments": json.dumps(each.arguments)} for each in calls]
    tool_calls = [{"id": f"call_{number}_{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}
