"""Sends an answer over HTTP, whole or streamed, as OpenAI does."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.provider.turns import INPUT_TOKENS, OUTPUT_TOKENS, Drop, Raw, Request, Status, Turn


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


class Server(ThreadingHTTPServer):
    request_queue_size = 2048

    def handle_error(self, request, client_address):
        pass  # Tests kill clients in mid-request.


class Handler(BaseHTTPRequestHandler):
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
