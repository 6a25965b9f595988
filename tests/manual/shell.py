"""Follows a page as a reader would: saves its files, types its commands into a shell, and compares their output."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.environment import clean_environment
from tests.support.programs import require_program
from tests.support.waiting import until

_ID = re.compile(r"\b(?:(?:run|apr)_[0-9a-f]{20,}|pd[kt]_\w+)")


class Reader:
    def __init__(self, folder, port, **variables):
        """`port` takes the place of the page's 8000."""
        require_program("curl")
        self._folder, self._port, self._printed = folder, port, ""
        self.ids = {}
        """The real id or key for each that the page shows."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        (folder / "empty").mkdir()
        self._shell = subprocess.Popen(
            ["bash"],
            stdin=subprocess.PIPE,
            text=True,
            cwd=folder / "empty",
            env=clean_environment() | {"PATH": path, "no_proxy": "127.0.0.1", **variables},
            start_new_session=True,
        )

    def close(self):
        os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()

    def follow(self, blocks):
        """A `text` block is the output of the commands before it. A file's block has its path in its first line."""
        for block in blocks:
            if block.language == "sh":
                self._printed = self.type(block.code)
            elif block.language == "text":
                self._compare(block.code, self._printed)
            else:
                path = re.match(r"# (\S+)\n", block.code)[1]
                self.type(f"cat > {path} <<'END'\n{block.code}END")

    def type(self, commands):
        script, output, done = (self._folder / name for name in ("commands", "output", "done"))
        commands = _ID.sub(lambda shown: self.ids[shown[0]], re.sub(r"\b8000\b", str(self._port), commands))
        script.write_text(commands, encoding="utf-8")
        output.unlink(missing_ok=True)  # a server from an earlier block may still have it open
        done.unlink(missing_ok=True)
        print(f"source '{script}' < /dev/null > '{output}' 2>&1; touch '{done}'", file=self._shell.stdin, flush=True)
        until(done.exists, f"these commands to end:\n{commands}", timeout=180)
        printed = output.read_text(encoding="utf-8")
        assert not re.search(r"Traceback|^Error:|not found", printed, re.MULTILINE), f"{commands}\n{printed}"
        return printed

    def _compare(self, shown, printed):
        """`…` matches any text. An id matches the real one, the same each time."""
        new = []

        def any_id(found):
            if found[0] in self.ids:
                return re.escape(self.ids[found[0]])
            new.append(found[0])
            return rf"({found[0][:4]}[\w-]+)"

        pattern = _ID.sub(any_id, ".*?".join(map(re.escape, shown.strip().split("…"))).replace("\\ ", "[ ]"))
        match = re.fullmatch(pattern, printed.strip(), re.DOTALL)
        assert match, f"The page shows:\n{shown}\nThe commands printed:\n{printed}"
        self.ids |= dict(zip(new, match.groups(), strict=True))
