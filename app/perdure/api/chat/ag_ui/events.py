"""Encodes runs' updates as AG-UI's events."""

from collections.abc import Iterator, Mapping

from perdure.api.chat.ag_ui.request import AgUiRequest
from perdure.api.chat.streaming import run_state
from perdure.chat.following import failure_of
from perdure.chat.holdups import Holdup
from perdure.chat.updates import Asked, Call, Result, Stop, SubAgent, Text, TextEnd, Update
from perdure.records import Approval
from perdure.runs.wording.questions import MAY_REPEAT_A_WRITE
from perdure.text import Json, dumps


def run_error(failure: Json) -> Json:
    return {"type": "RUN_ERROR", "message": failure["message"], "code": failure["code"]}


class Events:
    def __init__(self, request: AgUiRequest, refusals: Mapping[str, str]) -> None:
        self._ids, self._refusals = {"threadId": request.thread_id, "runId": request.run_id}, refusals
        self._calls = request.known_calls()
        self._results = {message.tool_call_id for message in request.messages if message.role == "tool"}
        self._text_id = ""
        self._sub_agents: dict[str, SubAgent] = {}
        """Those that have begun and are not done."""

    def start(self) -> Json:
        return {"type": "RUN_STARTED", **self._ids}

    def of(self, update: Update) -> Iterator[Json]:
        match update:
            case Text(id, text):
                if id != self._text_id:
                    self._text_id = id
                    yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}
                yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}
            case TextEnd(id, is_discarded):
                self._text_id = ""
                marked = {"metadata": {"perdure": {"discarded": True}}} if is_discarded else {}
                yield {"type": "TEXT_MESSAGE_END", "messageId": id, **marked}
            case Call():
                yield from self._call(update)
            case Result():
                yield from self._result(update)
            case SubAgent(run_id, agent, parent_run_id, call_id):
                parent = {"parentSubagentRunId": parent_run_id} if parent_run_id in self._sub_agents else {}
                parent |= {"parentToolCallId": call_id} if call_id in self._calls else {}
                self._sub_agents[run_id] = update
                yield {"type": "SUBAGENT_STARTED", "subagentRunId": run_id, "name": agent, **parent}
            case Stop():
                for each in update.asked:
                    yield from self._call(each.call)
                yield from self._leave_sub_agents(update)

    def finish(self, stop: Stop) -> Json:
        """Return the stream's last event."""
        if stop.run.status == "failed" and (failure := failure_of(stop.run)):
            return run_error({"code": failure.code, "message": failure.message})
        # Without `pendingToolCallIds`, the client would take a call that waits here for one that it should run.
        outcome: Json = {"type": "success", "pendingToolCallIds": []}
        if stop.asked:
            outcome = {"type": "interrupt", "interrupts": list(map(self._interrupt, stop.asked))}
        elif stop.run.status == "cancelled":
            outcome = {"type": "cancelled"}
        result = {} if stop.run.parsed is None else {"result": stop.run.parsed}
        state = {"perdure": run_state(stop, self._refusals)}
        return {"type": "RUN_FINISHED", **self._ids, "outcome": outcome, "metadata": state, **result}

    def _owner(self, call: Call) -> Json:
        return {"subagentRunId": call.run_id} if call.run_id in self._sub_agents else {}

    def _call(self, call: Call) -> Iterator[Json]:
        if call.tool and self._calls.get(call.id) != call.arguments:
            self._calls[call.id], about = call.arguments, {"toolCallId": call.id, **self._owner(call)}
            yield {"type": "TOOL_CALL_START", **about, "toolCallName": call.tool, "parentMessageId": call.reply_id}
            yield {"type": "TOOL_CALL_ARGS", **about, "delta": dumps(call.arguments)}
            yield {"type": "TOOL_CALL_END", **about}

    def _result(self, result: Result) -> Iterator[Json]:
        call = result.call
        for run_id in [each.run_id for each in self._sub_agents.values() if each.call_id == call.id]:
            del self._sub_agents[run_id]
            if result.is_error:
                yield {"type": "SUBAGENT_ERROR", "subagentRunId": run_id, "message": result.text}
            else:
                yield {"type": "SUBAGENT_FINISHED", "subagentRunId": run_id, "outcome": {"type": "success"}}
        if call.tool and call.id not in self._results:
            about = {"messageId": f"{call.id}-result", "toolCallId": call.id, **self._owner(call)}
            yield {"type": "TOOL_CALL_RESULT", **about, "role": "tool", "content": result.text}

    def _leave_sub_agents(self, stop: Stop) -> Iterator[Json]:
        while self._sub_agents:
            run_id, _ = self._sub_agents.popitem()
            asked = [each.approval.id for each in stop.asked if each.call.run_id == run_id]
            outcome = {"type": "success"} if stop.run.ended else {"type": "suspended", "interruptIds": asked}
            yield {"type": "SUBAGENT_FINISHED", "subagentRunId": run_id, "outcome": outcome}

    def _interrupt(self, asked: Asked) -> Json:
        approval = asked.approval
        words = Holdup(kind="approval", run_id=approval.run_id, approval=approval).in_words()
        plain = approval.summary if approval.kind not in MAY_REPEAT_A_WRITE else None
        fields = {
            "id": approval.id,
            "reason": _REASONS.get(approval.kind, f"perdure:{approval.kind}"),
            "message": "\n".join(filter(None, [self._refusals.get(approval.id), plain or f"The run needs {words}"])),
            "toolCallId": asked.call.id if asked.call.tool else None,
            "subagentRunId": approval.run_id if approval.run_id != approval.root_id else None,
            "responseSchema": _response_schema(approval),
            "expiresAt": approval.expires_at.isoformat() if approval.expires_at else None,
            "metadata": {"perdure": {"approval": approval.model_dump(mode="json")}},
        }
        return {name: value for name, value in fields.items() if value is not None}


_REASONS = {"tool_call": "tool_call", "changed_tool": "tool_call", "input": "input_required"}


def _response_schema(approval: Approval) -> Json:
    named = {"decision": {"enum": list(approval.decisions)}, "arguments": {"type": "object"}, "message": {}}
    if approval.kind in MAY_REPEAT_A_WRITE:
        return {"type": "object", "properties": named, "required": ["decision"]}
    bare = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
    return {
        "type": "object",
        "properties": bare | named,
        "oneOf": [{"required": ["approved"]}, {"required": ["decision"]}],
    }
