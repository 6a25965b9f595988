"""A real model for `make test-live`: the one named on the command line, else a small one served here."""

import httpx
import pytest

from tests.support.environment import REPOSITORY
from tests.support.processes import Process, free_port


@pytest.fixture(autouse=True)
def no_real_providers():
    """Replaces the guard of the same name: these tests use the developer's provider keys."""


@pytest.fixture(scope="session")
def live_model(request, tmp_path_factory):
    """The model's litellm name, and its base URL if it has one."""
    if not request.config.getoption("--live"):
        pytest.fail("These tests call a real model: run `make test-live`, or pass --live.", pytrace=False)
    name, url = request.config.getoption("--live-model"), request.config.getoption("--live-model-url")
    if url and not name:
        pytest.fail("MODEL_URL needs MODEL too, such as MODEL=openai/llama3.", pytrace=False)
    if name:
        yield name, url
        return
    port = free_port()
    server = Process([REPOSITORY / "scripts/local_model/serve", port], tmp_path_factory.mktemp("model") / "llama.log")
    request.addfinalizer(server.kill)
    server.wait_until(lambda: _has_loaded(port), "the model has loaded", timeout=600)
    yield "openai/smollm2", f"http://127.0.0.1:{port}/v1"


def _has_loaded(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
