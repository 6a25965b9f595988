"""A strict OpenAI-compatible provider on loopback, whose model follows scripts.

    with ScriptedProvider() as provider:
        config = {"providers": {"test": provider.settings}, "agents": {"clerk": {"model": "test/any", ...}}}
        prompt = provider.script(
            Turn(calls=[Call("refund", {"order": "A-1"})], faults=[Status(429, {"Retry-After": "1"}), Drop()]),
            Turn("Refunded."),
        )
        ...  # start a run whose input contains `prompt`
        provider.wait_for_requests(prompt, 4)
        assert provider.requests_for(prompt)[-1].tool_results == ["paid"]
        assert provider.refusals == []

A request belongs to the script whose prompt is in its latest user message that has one. Its turn is the number of
assistant messages since then, so a replay, a retry or another process gets the same answer, and many runs can share
a script. Past a script's end, or with no script, `provider.default` answers: a Turn, or a function from the Request
to one. A function can stand for a turn in a script too, and a string is short for `Turn(text)`.

A turn's `faults` are served first, one a request: `Status`, `Drop`, `Raw`, or another Turn, such as `Turn()` for an
empty reply. `Turn(..., hold=Hold())` keeps the request open: `hold.wait_until_reached()`, do something, then
`hold.release()`. A streamed reply is held after its text. `delay` is in seconds.

What a strict provider would refuse gets a 400 and is noted in `refusals`: a call without its result, a result without
its call, empty or repeated ids, null or unknown fields. A wrong key gets a 401, and a conversation of more than
`max_chars` a context-length error. Every reply reports `INPUT_TOKENS` and `OUTPUT_TOKENS` unless its turn has `usage`.
"""

import json
import re
import secrets
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS = 20
OUTPUT_TOKENS = 5
PATIENCE = 60

_PROMPT = re.compile(r"script-[0-9a-f]{10}")
_FIELDS = {
    "system": {"role", "content", "name"},
    "user": {"role", "content", "name"},
    "assistant": {"role", "content", "name", "tool_calls", "refusal"},
    "tool": {"role", "content", "name", "tool_call_id"},
}


class Hold:
    """Keeps requests open until it is released."""

    def __init__(self):
        self.reached = threading.Event()
        self._released = threading.Event()

    def wait_until_reached(self, timeout=PATIENCE):
        assert self.reached.wait(timeout), "no request reached the held turn"

    def release(self):
        self._released.set()

    def block(self):
        self.reached.set()
        self._released.wait(3 * PATIENCE)


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)  # a string is sent as it is, broken or not
    id: str | None = None  # by default the same ids come in every turn, as with some real providers
    fields: dict = field(default_factory=dict)


@dataclass
class Turn:
    text: str | None = None
    calls: list[Call] = field(default_factory=list)
    faults: list = field(default_factory=list)
    fields: dict = field(default_factory=dict)  # the provider's own, such as reasoning_content
    finish_reason: str | None = None
    usage: dict | None = None
    delay: float = 0
    hold: Hold | None = None


@dataclass
class Status:
    """An HTTP error."""

    status: int
    headers: dict = field(default_factory=dict)
    message: str = "a scripted failure"
    code: str | None = None


@dataclass
class Drop:
    """A reply that stops after `text`. The connection is cut, or, if `clean`, the body just ends."""

    text: str = "Half an ans"
    clean: bool = False


@dataclass
class Raw:
    """Exactly this body; a list is sent as server-sent events. For other protocols, and for nonsense."""

    body: dict | list | str
    status: int = 200


@dataclass
class Request:
    path: str
    headers: dict  # names in lower case
    body: dict
    script: str | None = None
    turn: int = 0
    at: float = field(default_factory=time.monotonic)

    @property
    def messages(self):
        return self.body.get("messages", [])

    @property
    def tool_names(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", [])]

    @property
    def tool_results(self):
        return self.texts("tool")

    def texts(self, role):
        return [_text(message) for message in self.messages if message.get("role") == role]


class ScriptedProvider:
    def __init__(self, api_key="test-key"):
        self.api_key = api_key  # None accepts any
        self.default = Turn("Done.")
        self.max_chars = None
        self.requests = []
        self.refusals = []
        self._scripts = {}
        self._faults_served = {}
        self._own_fields = set()
        self._holds = []
        self._changed = threading.Condition()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def settings(self):
        """This provider's entry under `providers:`."""
        return {"base_url": self.url, "api_key": self.api_key}

    def script(self, *turns):
        """Returns the prompt that selects these turns."""
        prompt = f"script-{secrets.token_hex(5)}"
        self._scripts[prompt] = turns
        return prompt

    def requests_for(self, prompt):
        return [request for request in self.requests if request.script == prompt]

    def wait_for_requests(self, prompt, count=1, timeout=PATIENCE):
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.requests_for(prompt)) >= count, timeout)
        assert arrived, f"expected {count} requests, got {len(self.requests_for(prompt))}"
        return self.requests_for(prompt)

    def close(self):
        for hold in self._holds:
            hold.release()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def answer(self, request):
        self._locate(request)
        with self._changed:
            self.requests.append(request)
            self._changed.notify_all()
        if request.path.endswith("/chat/completions") and (refusal := self._refuse(request)):
            return refusal
        turns = self._scripts.get(request.script, ())
        turn = turns[request.turn] if request.turn < len(turns) else self.default
        turn = turn(request) if callable(turn) else turn
        turn = Turn(turn) if isinstance(turn, str) else turn
        with self._changed:
            served = self._faults_served.get((request.script, request.turn), 0)
            if isinstance(turn, Turn) and served < len(turn.faults):
                self._faults_served[request.script, request.turn] = served + 1
                turn = turn.faults[served]
            if isinstance(turn, Turn):
                self._own_fields.update(turn.fields, *(call.fields for call in turn.calls))
                self._holds += [turn.hold] if turn.hold else []
        return turn

    def _locate(self, request):
        replies = 0
        for message in reversed(request.messages):
            replies += message.get("role") == "assistant"
            if message.get("role") == "user":
                for prompt in _PROMPT.findall(_text(message)):
                    if prompt in self._scripts:
                        request.script, request.turn = prompt, replies
                        return

    def _refuse(self, request):
        if self.api_key and request.headers.get("authorization") != f"Bearer {self.api_key}":
            return Status(401, message=f"Unknown key: {request.headers.get('authorization')}", code="invalid_api_key")
        if flaw := next(_flaws(request.body, self._own_fields), None):
            self.refusals.append(flaw)
            return Status(400, message=flaw)
        if self.max_chars is not None and sum(len(_text(m)) for m in request.messages) > self.max_chars:
            return Status(400, message="The conversation is too long for this model.", code="context_length_exceeded")
        return None


def _text(message):
    content = message.get("content")
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""


def _flaws(body, own_fields):
    if not body.get("messages"):
        yield "messages is empty"
    if body.get("tools") == []:
        yield "tools is an empty list"
    names = [tool["function"]["name"] for tool in body.get("tools", [])]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names):
        yield f"tool names must be distinct, of 1 to 64 letters, digits, _ or -: {names}"
    unanswered = set()
    for place, message in enumerate(body["messages"]):
        role, calls = message.get("role"), message.get("tool_calls", [])
        where = f"messages[{place}]"
        if role not in _FIELDS:
            yield f"{where} has the unknown role {role!r}"
        if unknown := message.keys() - _FIELDS[role] - own_fields:
            yield f"{where} has unknown fields: {sorted(unknown)}"
        if nulls := [key for key, value in message.items() if value is None and key != "content"]:
            yield f"{where} has null fields: {nulls}"
        if "tool_calls" in message and not calls:
            yield f"{where} has an empty list of tool calls"
        if not calls and not isinstance(message.get("content"), str | list):
            yield f"{where} has no content"
        if role == "tool":
            if message.get("tool_call_id") not in unanswered:
                yield f"{where} is the result of a call that is not waiting for one"
            unanswered.discard(message.get("tool_call_id"))
        elif unanswered:
            yield f"{where} comes before the results of {sorted(unanswered)}"
        for call in calls:
            if not call.get("id") or call["id"] in unanswered:
                yield f"{where} has an empty or repeated call id"
            if unknown := call.keys() - {"id", "type", "function"} - own_fields:
                yield f"{where} has a call with unknown fields: {sorted(unknown)}"
            if not isinstance(call["function"].get("arguments"), str):
                yield f"{where} has a call whose arguments are not a string"
            unanswered.add(call["id"])
    if unanswered:
        yield f"the conversation ends before the results of {sorted(unanswered)}"


def _wire_calls(turn):
    return [
        {
            "id": f"call_{place}" if call.id is None else call.id,
            "type": "function",
            "function": {
                "name": call.name,
                "arguments": call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments),
            },
            **call.fields,
        }
        for place, call in enumerate(turn.calls)
    ]


def _pieces(text, size=6):
    return [text[start : start + size] for start in range(0, len(text or ""), size)]


class _Server(ThreadingHTTPServer):
    request_queue_size = 2048

    def handle_error(self, request, client_address):
        pass  # Tests kill clients in mid-request.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self._serve(Request(self.path, headers, json.loads(data) if data.startswith(b"{") else {"raw": data}))

    do_GET = do_POST

    def _serve(self, request):
        self.model = request.body.get("model", "")
        try:
            answer = self.server.provider.answer(request)
        except Exception as error:  # a broken script must not look like a network fault
            self.server.provider.refusals.append(repr(error))
            answer = Status(400, message=repr(error))
        match answer:
            case Status(status, headers, message, code):
                self._send(status, json.dumps({"error": {"message": message, "code": code}}), headers)
            case Raw(list() as events):
                self._start_stream()
                for event in events:
                    self._event(event)
                self._chunk("")
            case Raw(body, status):
                self._send(status, body if isinstance(body, str) else json.dumps(body))
            case Drop():
                self._drop(answer, request.body.get("stream"))
            case Turn():
                self._play(answer, request.body)

    def _play(self, turn, body):
        time.sleep(turn.delay)
        calls = _wire_calls(turn)
        finish_reason = turn.finish_reason or ("tool_calls" if calls else "stop")
        usage = turn.usage or {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        usage = {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"], **usage}
        if not body.get("stream"):
            if turn.hold:
                turn.hold.block()
            message = {"role": "assistant", "content": turn.text, **turn.fields} | (
                {"tool_calls": calls} if calls else {}
            )
            choice = {"index": 0, "message": message, "finish_reason": finish_reason}
            self._send(200, json.dumps(self._envelope("chat.completion", [choice], usage=usage)))
            return
        self._start_stream()
        self._delta({"role": "assistant", **turn.fields})
        for piece in _pieces(turn.text):
            self._delta({"content": piece})
        if turn.hold:
            turn.hold.block()
        for index, call in enumerate(calls):
            self._delta({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
            for piece in _pieces(call["function"]["arguments"]):
                self._delta({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        self._delta({}, finish_reason)
        if body.get("stream_options", {}).get("include_usage"):
            self._event(self._envelope("chat.completion.chunk", [], usage=usage))
        self._event("[DONE]")
        self._chunk("")

    def _drop(self, drop, streamed):
        self.close_connection = True
        if streamed:
            self._start_stream()
            self._delta({"role": "assistant", "content": drop.text})
        else:
            self._start_stream("application/json")
            self._chunk('{"choices": [{"message": {"content": "' + drop.text)
        if drop.clean:
            self._chunk("")

    def _envelope(self, kind, choices, **more):
        return {
            "id": "chatcmpl-scripted",
            "object": kind,
            "created": 1,
            "model": self.model,
            "choices": choices,
            **more,
        }

    def _head(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, status, text, headers=()):
        data = text.encode()
        self._head(status, {"Content-Type": "application/json", "Content-Length": len(data), **dict(headers)})
        self.wfile.write(data)

    def _start_stream(self, content_type="text/event-stream"):
        closing = {"Connection": "close"} if self.close_connection else {}
        self._head(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked", **closing})

    def _delta(self, delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        self._event(self._envelope("chat.completion.chunk", [choice]))

    def _event(self, event):
        self._chunk(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n")

    def _chunk(self, text):
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
