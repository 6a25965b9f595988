"""The `perdure` command, forked from a process that has done its imports. Those are most of what a start costs."""

import ctypes
import os
import signal
import sys

from perdure.cli import main
from tests.chaos.unfence import switch_off_noticing
from tests.faults.forks import CONTEXT

_CLONE_NEWNET = 0x40000000


class Forked:
    """What the fleet uses of `tests.support.processes.Process`."""

    def __init__(self, arguments, log_path, cwd, env, namespace=None):
        self.name, self._log_path = log_path.stem, log_path
        log_path.touch()
        given = ([str(argument) for argument in arguments], log_path, cwd, env, namespace)
        self._process = CONTEXT.Process(target=_become_perdure, args=given, daemon=True)
        self._process.start()
        self.pid, self.terminate = self._process.pid, self._process.terminate

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    @property
    def alive(self):
        return self._process.is_alive()

    def wait(self):
        self._process.join()
        return self._process.exitcode

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.join()


def _become_perdure(arguments, log_path, cwd, env, namespace):
    if namespace:
        with namespace.open() as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):  # `os.setns` is new in 3.12
                raise OSError(ctypes.get_errno(), f"can't enter {namespace}")
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log_path.open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    if env.get("CHAOS_UNNOTICED"):  # a plugin would be loaded too late, after the first look at the database
        switch_off_noticing()
    sys.argv = ["perdure", *arguments]
    main()
