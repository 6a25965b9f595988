"""What a script is made of, and a request as it is recorded."""

import threading
import time
from dataclasses import dataclass, field

INPUT_TOKENS = 20
OUTPUT_TOKENS = 5
PATIENCE = 60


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
        return [text_of(message) for message in self.messages if message.get("role") == role]


def text_of(message):
    content = message.get("content")
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""
