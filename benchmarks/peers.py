"""Peers that are not among our dependencies, each installed from PyPI into an environment of its own."""

import contextlib
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import httpx

from tests.support.environment import REPOSITORY
from tests.support.processes import Process, free_port

CACHE = REPOSITORY / ".cache" / "benchmarks"
PEERS = {"dbos": ("dbos==3.9.0", (3, 11)), "aegra": ("aegra-api==0.11.0", (3, 12))}
"""Each one's requirement, and the oldest Python that it supports."""
_ALSO = {
    "aegra": ["opentelemetry-instrumentation>=0.50b0"],  # The resolver could choose one that Aegra fails to import.
    "dbos": [f"openai=={version('openai')}"],
}


def python_of(peer):
    """On our own Python where the peer supports it. Otherwise on UV_PYTHON, or one that uv finds."""
    (requirement, oldest), folder = PEERS[peer], CACHE / peer
    python, marker = folder / "bin" / "python", folder / f"{' '.join([requirement, *_ALSO[peer]])}.installed"
    if not marker.exists():
        print(f"Installing {requirement} into {folder}", file=sys.stderr)
        other = os.environ.get("UV_PYTHON") or ">={}.{}".format(*oldest)
        uv = [Path(sys.executable).with_name("uv"), "--quiet"]
        base = sys.executable if sys.version_info >= oldest else other
        subprocess.run([*uv, "venv", "--clear", "--no-project", "--python", base, folder], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", python, requirement, "uvloop", "httptools"]
        subprocess.run([*uv, *install, *_ALSO[peer]], check=True)
        marker.touch()
    return python


@contextlib.contextmanager
def aegra(lab, url):
    """A server that runs its graphs itself, with no Redis. Gives its origin."""
    port, folder = free_port(), lab.new_folder()
    graphs = {name: f"{Path(__file__).with_name('graphs.py')}:{name}" for name in ("w", "gated")}
    (folder / "aegra.json").write_text(json.dumps({"graphs": graphs}))
    settings = {"DATABASE_URL": url, "AEGRA_CHECKPOINT_DURABILITY": "sync", "LOG_LEVEL": "WARNING"}
    settings |= {"HOST": "127.0.0.1", "PORT": str(port)}
    command = [python_of("aegra"), "-m", "uvicorn", "aegra_api.main:app", "--host", "127.0.0.1", "--port", port]
    command += ["--loop", "uvloop", "--no-access-log"]
    server = Process(command, folder / "aegra.log", cwd=folder, env=lab.environment | settings)
    try:
        server.wait_until(lambda: _answers(f"http://127.0.0.1:{port}/health"), "it is up", timeout=180)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()


def _answers(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, verify=False).is_success
    return False
