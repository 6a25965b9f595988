"""What the shop's tools really did. It is kept in files, so it holds whatever happens to a process or the database."""

import json
import os
from pathlib import Path

from tests.support.waiting import until

FOLDER_VARIABLE = "SHOP_LEDGER"


class Ledger:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._file = self.folder / "ledger.jsonl"
        self._file.touch()

    def record(self, tool, **details):
        line = json.dumps({"tool": tool, "pid": os.getpid(), **details}) + "\n"
        # One unbuffered append, so lines from several processes never mix.
        with self._file.open("ab", buffering=0) as file:
            file.write(line.encode())

    def entries(self, tool=None, **wanted):
        """The executions so far, oldest first, such as `entries("refund", order="A-1")`.

        Each has `tool`, `pid`, the tool's arguments and the fields of its `ToolContext`.
        """
        *whole_lines, _ = self._file.read_text().split("\n")
        wanted = wanted if tool is None else {"tool": tool, **wanted}
        return [entry for entry in map(json.loads, whole_lines) if wanted.items() <= entry.items()]

    def count(self, tool=None, **wanted):
        return len(self.entries(tool, **wanted))

    def wait_for(self, tool, count=1, **wanted):
        """Wait until a tool has taken effect `count` times, and return those entries."""
        until(lambda: self.count(tool, **wanted) >= count, f"{count} execution(s) of {tool}")
        return self.entries(tool, **wanted)

    def hold(self, tool):
        """Until `release`, this tool takes effect and then does not return."""
        self._latch(tool).touch()

    def release(self, tool):
        self._latch(tool).unlink(missing_ok=True)

    def is_held(self, tool):
        return self._latch(tool).exists()

    def release_all(self):
        for latch in self.folder.glob("*.held"):
            latch.unlink()

    def _latch(self, tool):
        return self.folder / f"{tool}.held"
