"""Workload R's model, as an OpenAI-compatible server on loopback: python -m benchmarks.model_server PORT

It shares the cores with the contenders, so it uses no framework and prepares each reply once.
"""

import asyncio
import json
import sys
from functools import cache

import httptools
import uvloop

from benchmarks import workload

_HEAD = {"id": "chatcmpl-r", "created": 1, "model": "r"}
_USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


@cache
def reply(n, tool, streamed):
    """The whole HTTP response that makes call number `n`, or that answers if `n` is None."""
    call = {"id": f"call_{n}", "type": "function", "function": {"name": tool, "arguments": json.dumps({"n": n})}}
    reason = "stop" if n is None else "tool_calls"
    if not streamed:
        said = {"content": workload.ANSWER} if n is None else {"content": None, "tool_calls": [call]}
        choice = {"index": 0, "message": {"role": "assistant", **said}, "finish_reason": reason}
        body = json.dumps(_HEAD | {"object": "chat.completion", "choices": [choice], "usage": _USAGE}).encode()
        return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in workload.PIECES)]
    deltas += [] if n is None else [{"tool_calls": [{"index": 0, **call}]}]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}, {"choices": [], "usage": _USAGE}]
    events = [json.dumps(_HEAD | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    pieces = [*(f"data: {event}\n\n".encode() for event in (*events, "[DONE]")), b""]
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport, self._parser, self._body = transport, httptools.HttpRequestParser(self), b""

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        request, self._body = json.loads(self._body), b""
        n = workload.next_call([message["content"] for message in request["messages"] if message["role"] == "tool"])
        is_gated = n == 1 and len(request["tools"]) > 1
        self._transport.write(reply(n, "redirect" if is_gated else "lookup", bool(request.get("stream"))))


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port, backlog=2048)
    print("serving", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
