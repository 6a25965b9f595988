import os
import socket
import warnings

import pytest

from perdure.models.registry import Models
from perdure.spec.provider import ProviderSpec
from tests.support.provider import ScriptedProvider


@pytest.fixture(autouse=True)
def litellms_own_warning_filters():
    """It sets these on import, and pytest resets them for each test."""
    warnings.filterwarnings("ignore", ".*(`ReadOnly` qualifier|attribute on the instance is deprecated)")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A vendor's real address must never be looked up, with whatever keys the developer has."""
    for name in list(os.environ):
        if name.upper().endswith(("_KEY", "_API_BASE", "_BASE_URL", "_PROXY")):
            monkeypatch.delenv(name)
    lookup, refused = socket.getaddrinfo, []

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            refused.append(host)
            raise socket.gaierror(f"tests stay on loopback: {host}")
        return lookup(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert refused == []


@pytest.fixture
def provider():
    with ScriptedProvider() as provider:
        yield provider
    assert provider.refusals == []


@pytest.fixture
def model(provider):
    return Models({"acme": ProviderSpec(**provider.settings)}, {}).get("acme/some-model")


@pytest.fixture(params=["whole", "streamed"])
def on_text(request):
    return (lambda text: None) if request.param == "streamed" else None


@pytest.fixture
def dead_url():
    with socket.socket() as reserved:  # bound, so nobody else has the port, but not listening
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
