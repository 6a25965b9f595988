import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, os, socket, sys, threading
from concurrent.futures import ThreadPoolExecutor

from perdure.models.base import ModelError, ModelRequest
from perdure.models.registry import Models
from perdure.spec.provider import ProviderSpec

spec = ProviderSpec(base_url=sys.argv[1], api_key="test-key", api=sys.argv[2] or None, max_concurrency=2)
models = Models({"acme": spec}, {"own": lambda messages, tools: {"content": "Done."}})
request = ModelRequest([{"role": "user", "content": "Hello"}], [])

assert models.problems("openai/gpt-4o", {"seed": 1}) and models.price_known("gpt-4o") and not models.lacks("xai/m")
asyncio.run(models.warm(["own", "gone/m"]))
assert "litellm" not in sys.modules

sealed = True

def refuse_network(event, args):
    if sealed and event in ("socket.connect", "socket.getaddrinfo"):
        print("used the network", args, file=sys.stderr)
        raise OSError(event)

sys.addaudithook(refuse_network)
asyncio.run(models.warm(["acme/m"]))
sealed = False

def call(n):
    on_text = (lambda text: None) if n % 2 else None
    assert asyncio.run(models.get("acme/m").complete(request, on_text)).message["content"] == "Done."

with ThreadPoolExecutor(4) as threads:
    list(threads.map(call, range(8)))
try:
    asyncio.run(models.get("acme/m").complete(ModelRequest(request.messages, [], api_key="wrong")))
except ModelError:
    call(0)
assert ("litellm" in sys.modules) == bool(spec.api)

if not spec.api:
    closed, left, running = (asyncio.new_event_loop() for _ in range(3))
    for loop in (closed, left, running):
        loop.run_until_complete(models.get("acme/m").complete(request))
    if not os.fork():
        call(0)
        os._exit(0)
    assert os.wait()[1] == 0
    left.run_until_complete(models.get("acme/m").complete(request))
    closed.close()
    threading.Thread(target=running.run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(asyncio.sleep(0), running).result()
"""


@pytest.mark.parametrize(
    ("api", "requests", "warnings"), [("", 15, "ignore"), pytest.param("openai", 10, "always", marks=pytest.mark.slow)]
)
def test_a_process_calls_from_many_loops_and_exits_in_silence(api, requests, warnings, provider, tmp_path):
    """The direct program abandons loops on purpose, and Python would warn of those."""
    command = [sys.executable, "-W", f"{warnings}::ResourceWarning", "-c", PROGRAM, provider.url, api]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert len(provider.requests) == requests
