"""Real processes that a test can crash, freeze and stop."""

import contextlib
import os
import random
import signal
import socket
import subprocess
from pathlib import Path

from tests.support.waiting import PATIENCE, until


def free_port():
    """A loopback port below the ephemeral range, so no outgoing connection takes it while its server restarts."""
    for _ in range(100):
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("found no free port on 127.0.0.1")


class Process:
    """A command in a process group of its own, with both output streams in one log file."""

    def __init__(self, command, log_path, **options):
        self.log_path = Path(log_path)
        self.name = self.log_path.stem
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )
        self.pid = self._child.pid
        self._killed = False

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def alive(self):
        return self._child.poll() is None

    def wait_until(self, condition, what, *, timeout=PATIENCE):
        """Like `until`, but fails at once, with the log, if the process ends first."""

        def checked():
            was_alive = self.alive
            if value := condition():
                return value
            assert was_alive, f"{self.name} exited with {self._child.returncode} before {what}:\n{self.log}"
            return None

        return until(checked, what, timeout=timeout, interval=0.05)

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log, f"{text!r} in its log")

    def wait(self, timeout=PATIENCE):
        """Wait for the process to end, and return its exit status."""
        return self._child.wait(timeout)

    def send(self, number):
        """Signal the process alone, as a supervisor does."""
        self._child.send_signal(number)

    def terminate(self):
        """Ask for a graceful stop. `wait` gives the exit status."""
        self.send(signal.SIGTERM)

    def freeze(self):
        os.killpg(self.pid, signal.SIGSTOP)

    def thaw(self):
        os.killpg(self.pid, signal.SIGCONT)

    def kill(self):
        """`kill -9` the process and all that it started. Safe to repeat."""
        if not self._killed:
            self._killed = True
            # macOS answers EPERM for a group that holds only zombies.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()
