"""Nothing here opens a connection: names come from a stub, and numbers need no name server."""

import httpx
import pytest

from perdure.errors import ConfigError, InvalidRequest
from perdure.settings import load_settings
from perdure.webhooks import addresses, posting

PUBLIC = "93.184.216.34"


@pytest.fixture
def sent(monkeypatch):
    requests = []

    async def record(_, request):
        requests.append(request)
        return httpx.Response(204)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", record)
    return requests


@pytest.mark.parametrize(
    "host",
    (  # noqa: SIM905
        "127.0.0.1 127.1 2130706433 0x7f.1 017700000001 0 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 169.254.0.7 "
        "192.0.0.192 224.0.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::ffff:a00:1 ::a00:1 64:ff9b::a00:1 "
        "64:ff9b:1::1 2002:a00:1:: 2001::1 fd00::1 fe80::1 fec0::1 ff02::1"
    ).split(),
)
async def test_a_private_address_is_refused_however_it_is_written(host):
    with pytest.raises(InvalidRequest, match="private network"):
        await addresses.resolve(host, [])


@pytest.mark.parametrize("host", [PUBLIC, f"::ffff:{PUBLIC}", "2606:2800::1", "10.1.2.3", "::ffff:10.1.2.3", "fd00::1"])
async def test_public_addresses_and_allowed_networks_pass(host):
    allowed = addresses.allowed_networks(load_settings(webhook_networks="10.1.0.0/16, fd00::/8"))
    assert len(await addresses.resolve(host, allowed)) == 1


async def test_the_checked_address_is_the_one_connected_to(sent, monkeypatch):
    answers = [[PUBLIC], [PUBLIC, "10.0.0.1"]]
    monkeypatch.setattr(addresses, "lookup", lambda host: answers.pop(0))
    assert (await posting.post("https://hooks.example:8443/a?b=c", [], "msg_1", b"{}", [])).error is None
    with pytest.raises(InvalidRequest, match="private network"):
        await posting.post("https://hooks.example:8443/a?b=c", [], "msg_1", b"{}", [])
    [request] = sent
    assert str(request.url) == f"https://{PUBLIC}:8443/a?b=c"
    assert (request.headers["host"], request.extensions["sni_hostname"]) == ("hooks.example:8443", "hooks.example")


def test_a_wrong_network_names_its_setting():
    with pytest.raises(ConfigError, match="PERDURE_WEBHOOK_NETWORKS: 'intranet'"):
        addresses.allowed_networks(load_settings(webhook_networks="intranet"))
