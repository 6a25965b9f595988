import subprocess
import sys

PROGRAM = """
import asyncio, socket, sys
from concurrent.futures import ThreadPoolExecutor

from perdure.models.base import ModelError, ModelRequest
from perdure.models.registry import Models
from perdure.spec.provider import ProviderSpec

spec = ProviderSpec(base_url=sys.argv[1], api_key="test-key", max_concurrency=2)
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
assert "litellm" in sys.modules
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
"""


def test_a_process_imports_litellm_late_calls_from_many_loops_and_exits_in_silence(provider, tmp_path):
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", PROGRAM, provider.url]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert len(provider.requests) == 10
