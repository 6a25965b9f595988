"""Runs a command where it can't touch this machine's network, mounts or processes, and can't outlive its caller."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.environment import REPOSITORY
from tests.support.programs import MissingService, require_program

SCRATCH = Path("/run")
"""Inside, this is a new and empty filesystem in memory."""
_OUTER_MOUNTS = "CHAOS_OUTER_MOUNTS"
_PROGRAMS = {
    **dict.fromkeys(("setpriv", "unshare", "nsenter"), "util-linux"),
    "ip": "iproute2",
    "nft": "nftables",
    "etcd": "etcd-server",
    **{name: name for name in ("patroni", "pgbouncer", "faketime", "git")},
}


def run_inside(arguments, timeout):
    """Run Python with these arguments in new namespaces, and return its exit status.

    When the first process of a PID namespace dies, the kernel kills the others. With the last of them go the network
    namespaces, their rules and the mounts. That process dies with `unshare`, which dies with this one, even by SIGKILL.
    """
    if sys.platform != "linux" or os.geteuid() != 0:
        raise MissingService("The cluster needs Linux, and root to make its namespaces")
    for name, package in _PROGRAMS.items():
        require_program(name, package)
    command = [
        *("setpriv", "--pdeathsig", "KILL"),
        *("unshare", "--net", "--mount", "--ipc", "--pid", "--mount-proc", "--propagation", "private", "--kill-child"),
        *("sh", "-c", '"$@"; exit $?', "sh"),  # the first process must reap orphans, and a shell does
        *(sys.executable, *map(str, arguments)),
    ]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"PATH": f"{env['PATH']}:/usr/sbin", _OUTER_MOUNTS: _mount_namespace()}
    process = subprocess.Popen(command, cwd=REPOSITORY, env=env, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        return process.wait(timeout)
    finally:
        process.kill()
        process.wait()


def settle_in():
    """Refuse to go on anywhere but in the namespaces that `run_inside` made. Then hide the machine's shared folders."""
    has_own_mounts = os.environ.get(_OUTER_MOUNTS) not in (None, _mount_namespace())
    if not has_own_mounts or os.getppid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("This must run in namespaces of its own. Use `make chaos-cluster`.")
    for folder in (SCRATCH, "/dev/shm"):
        run("mount", "-t", "tmpfs", "scratch", folder)
    os.environ["TMPDIR"] = str(SCRATCH)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, timeout=120, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(done.args)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def _mount_namespace():
    return str(Path("/proc/self/ns/mnt").readlink())
