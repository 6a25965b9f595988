"""Chooses the answer to each request, and keeps the requests."""

import re
import secrets
import threading

from tests.support.provider.strictness import flaws
from tests.support.provider.turns import PATIENCE, Status, Turn, text_of
from tests.support.provider.wire import Handler, Server

_PROMPT = re.compile(r"script-[0-9a-f]{10}")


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
        self._server = Server(("127.0.0.1", 0), Handler)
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
                for prompt in _PROMPT.findall(text_of(message)):
                    if prompt in self._scripts:
                        request.script, request.turn = prompt, replies
                        return

    def _refuse(self, request):
        if self.api_key and request.headers.get("authorization") != f"Bearer {self.api_key}":
            return Status(401, message=f"Unknown key: {request.headers.get('authorization')}", code="invalid_api_key")
        if flaw := next(flaws(request.body, self._own_fields), None):
            self.refusals.append(flaw)
            return Status(400, message=flaw)
        if self.max_chars is not None and sum(len(text_of(m)) for m in request.messages) > self.max_chars:
            return Status(400, message="The conversation is too long for this model.", code="context_length_exceeded")
        return None
