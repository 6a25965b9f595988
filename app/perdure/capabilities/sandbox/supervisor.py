"""A program that runs one command and outlives none of its descendants, nor lets them outlive the worker.

Usage: supervisor.py LIFELINE_FD MAX_MEMORY MAX_FILE_SIZE MAX_PROCESSES TEMP_FOLDER_COUNT TEMP_FOLDER... COMMAND...

The worker holds the other end of the lifeline. A byte on it means stop; its end means that the worker is dead, so
the temporary folders are removed here. A byte sent back means that the command had too many processes.

It starts once for each call, so it imports little and nothing of Perdure's.
"""

import os
import resource
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_COUNT_EVERY_SECONDS = 0.2
_KILLED = 128 + signal.SIGKILL


def _become(command: list[str], max_memory: int, max_file_size: int) -> None:
    try:
        os.setsid()
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        # Not RLIMIT_AS: Node, Go and Java reserve far more address space than they use.
        limits = {resource.RLIMIT_DATA: max_memory, resource.RLIMIT_FSIZE: max_file_size, resource.RLIMIT_CORE: 0}
        for kind, limit in limits.items():
            ceiling = resource.getrlimit(kind)[1]
            allowed = limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)
            resource.setrlimit(kind, (allowed, allowed))
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        print(f"{command[0]} could not be started: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _pids() -> list[str]:
    return [name for name in os.listdir("/proc") if name.isdigit()] if sys.platform == "linux" else []  # noqa: PTH208


def _children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid in _pids():
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:  # noqa: PTH123
                children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(pid))
        except (OSError, IndexError):
            continue
    return children


def _has_more_than(limit: int) -> bool:
    """Counted, since RLIMIT_NPROC is shared by all of a user's processes and does not bind root."""
    if len(_pids()) <= limit:
        return False
    children, family = _children_by_parent(), [os.getpid()]
    for pid in family:
        family.extend(children.pop(pid, ()))
    return len(family) - 1 > limit


def _kill(target: int) -> None:
    try:  # noqa: SIM105
        os.kill(target, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass


def _kill_descendants(child: int) -> None:
    """Kill the child's group, then those that left it: each becomes our own child when its parent dies."""
    _kill(-child)
    try:
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            for pid in _children_by_parent().get(os.getpid(), []) if sys.platform == "linux" else [child]:
                _kill(pid)
            os.wait()
    except ChildProcessError:
        return


def _watch(child: int, lifeline: int, signals: int, max_processes: int) -> tuple[int, bool]:
    """Wait for the child's end or a reason to stop it. Returns the exit code, and whether the worker is dead."""
    count_at = time.monotonic() + _COUNT_EVERY_SECONDS
    while True:
        if time.monotonic() >= count_at:
            if _has_more_than(max_processes):
                try:
                    os.write(lifeline, b".")
                except OSError:
                    return _KILLED, True
                return _KILLED, False
            count_at = time.monotonic() + _COUNT_EVERY_SECONDS
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return (code if code >= 0 else 128 - code), False
        if pid:
            continue
        ready = select.select([lifeline, signals], [], [], _COUNT_EVERY_SECONDS)[0]
        if lifeline in ready:
            return _KILLED, not os.read(lifeline, 1)
        if ready and signal.SIGTERM in os.read(signals, 4096):
            return _KILLED, False


def main(arguments: list[str]) -> int:
    inherited, max_memory, max_file_size, max_processes, folder_count = map(int, arguments[:5])
    folders, command = arguments[5 : 5 + folder_count], arguments[5 + folder_count :]
    lifeline = os.dup(inherited)  # a low number, which select needs, and closed on exec
    os.close(inherited)
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    if not (child := os.fork()):
        _become(command, max_memory, max_file_size)
    code, orphaned = _watch(child, lifeline, signals, max_processes)
    _kill_descendants(child)
    if orphaned:
        import shutil

        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
