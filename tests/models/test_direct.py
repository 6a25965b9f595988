"""The connections of direct calls."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from perdure.models import client
from tests.models import recorded
from tests.models.helpers import ask, failure, models
from tests.support.provider import ScriptedProvider, Status, Turn

BODY = json.dumps(recorded.completion(content="Hi").body).encode()
WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\nSet-Cookie: who=one\r\n\r\n%s" % (len(BODY), BODY)
OPEN_ENDED = b"HTTP/1.1 200 OK\r\n\r\n"


@asynccontextmanager
async def serving(answer, tls=None):
    """Yields its URL, and each connection's writer with the heads of its requests."""
    connections = []

    async def handle(reader, writer):
        connections.append((writer, heads := []))
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode().lower())
                await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))
                await answer(writer)
        writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1", 0, ssl=tls) as server:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", connections
        for writer, _ in connections:
            writer.transport.abort()


async def whole(writer):
    writer.write(WHOLE)


def model_at(url, **settings):
    return models(acme={"base_url": url, "api_key": "sk-secret", **settings}).get("acme/m")


async def test_a_connection_is_used_again_until_the_server_closes_it():
    async with serving(whole) as (url, connections):
        for _ in range(3):
            await model_at(url).complete(ask())
        [(writer, heads)] = connections
        assert len(heads) == 3 and "cookie" not in heads[-1]
        writer.close()
        await writer.wait_closed()
        await asyncio.to_thread(int)  # The client's side needs a turn of the loop to see it.
        assert (await model_at(url).complete(ask())).message["content"] == "Hi"


async def test_a_connection_that_dies_under_a_request_is_a_failure_to_retry():
    async def hang_up(writer):
        writer.close()

    async with serving(hang_up) as (url, connections):
        assert (await failure(model_at(url))).retryable
        assert len(connections) == 1


async def test_a_stream_in_single_bytes_that_stays_open_after_its_last_event():
    async def trickle(writer):
        writer.write(OPEN_ENDED)
        events = (
            json.dumps(each, ensure_ascii=False) for each in (recorded.chunk(content="é"), recorded.chunk("stop"))
        )
        for byte in ("\ufeff" + "".join(f"data: {event}\r\n\r\n" for event in (*events, "[DONE]"))).encode():
            writer.write(bytes([byte]))
            await asyncio.sleep(0)

    async with serving(trickle) as (url, _):
        assert (await model_at(url).complete(ask(), len)).message["content"] == "é"


async def test_keep_alive_bytes_do_not_put_off_the_timeout(on_text):
    async def stall(writer):
        writer.write(OPEN_ENDED)
        while not writer.is_closing():
            writer.write(b": waiting\n\n")
            await asyncio.sleep(0.01)

    async with serving(stall) as (url, _):
        assert "no reply within 0.1 s" in str(await failure(model_at(url, timeout=0.1), on_text=on_text))


async def test_a_cancelled_call_hangs_up():
    asked, hung_up = asyncio.Event(), asyncio.Event()

    async def hold(writer):
        asked.set()
        ended = asyncio.ensure_future(writer.wait_closed())
        ended.add_done_callback(lambda _: hung_up.set())

    async with serving(hold) as (url, _):
        call = asyncio.create_task(model_at(url).complete(ask()))
        await asked.wait()
        call.cancel()
        await asyncio.wait_for(hung_up.wait(), 30)


async def test_an_endless_reply_is_refused(provider, model, on_text, monkeypatch):
    monkeypatch.setattr(client, "MAX_REPLY_BYTES", 2000)
    provider.default = Turn("x" * 3000)
    error = await failure(model, on_text=on_text)
    assert "its reply is longer than" in str(error) and not error.retryable


async def test_a_redirect_is_followed_and_the_key_stays_behind(provider, model):
    with ScriptedProvider(None) as other:
        provider.default = Status(307, {"Location": f"{other.url}/chat/completions"})
        assert (await model.complete(ask())).message["content"] == "Done."
        assert "authorization" not in other.requests[0].headers


async def test_a_proxy_is_taken_from_the_environment(provider, dead_url, monkeypatch):
    provider.api_key = None
    monkeypatch.setenv("http_proxy", provider.origin.replace("//", "//me:hunter2@"))
    await model_at(dead_url).complete(ask())
    assert provider.requests[0].path == f"{dead_url}/chat/completions"
    assert provider.requests[0].headers["proxy-authorization"].startswith("Basic ")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert "can't be reached" in str(await failure(model_at(dead_url)))


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (file := tmp_path / "own.pem").write_bytes(private + builder.sign(key, hashes.SHA256()).public_bytes(pem))
    return file


async def test_a_certificate_is_checked_against_the_bundle(certificate, monkeypatch):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    async with serving(whole, tls) as (url, _):
        assert "certificate verify failed" in str(await failure(model_at(url)))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert (await model_at(url).complete(ask())).message["content"] == "Hi"
