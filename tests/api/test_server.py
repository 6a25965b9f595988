"""`perdure serve` as a real process."""

import asyncio
import contextlib
import http.client
import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from perdure.api.limits import MAX_HEADER_BYTES
from perdure.api.server import serve
from perdure.db.schema import migrate_tables
from perdure.errors import ConfigError
from perdure.models.registry import Models
from perdure.settings import load_settings
from perdure.spec.config import Config
from tests.api.support import Api, error_of, on_sqlite
from tests.support.engine import Engines
from tests.support.processes import free_port
from tests.support.scripts import call, say, script
from tests.support.waiting import async_until

CONFIG = Config.model_validate({"agents": {"main": {"model": "openai/gpt-4o"}}})


def first_key(server):
    [key] = re.findall(r"pdk_\w+", server.log)
    return key


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_stopping_server_finishes_its_step_and_its_clients_miss_nothing(deployment):
    old = deployment.serve()
    client = deployment.client(old, first_key(old))
    deployment.ledger.hold("refund")
    run = client.start(script(call("refund", order="A-1", amount=5), say("Refunded.")))
    deployment.ledger.wait_for("refund")
    new = deployment.serve()
    stream = client.events(run)
    events = [next(stream)]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.run, run, wait=50)
        old.terminate()
        events += stream
        assert waiting.result(20)["status"] == "running"
    assert error_of(client.get("/readyz"), 503)["code"] == "draining"
    old.terminate()
    deployment.ledger.release("refund")
    assert old.wait() == 0

    elsewhere = deployment.client(new, first_key(old))
    events += elsewhere.events(run, after=events[-1].id)
    assert events == list(elsewhere.events(run)) and events[-1].type == "run.completed"
    assert deployment.ledger.count("refund") == 1
    assert "pdk_" not in new.log and "Traceback" not in old.log


@on_sqlite
def test_oversized_requests_get_their_answers_and_ctrl_c_is_a_clean_exit(deployment):
    server = deployment.serve("--root-path", "/team", worker=False)
    client, huge = deployment.client(server, first_key(server)), bytes(64 * 1024**2)
    error_of(client.post("/v1/runs", content=huge), 413)
    error_of(client.post("/v1/runs", content=iter([huge])), 413)
    # Unlike httpx, this client gives up if it can't send all of its body.
    plain = http.client.HTTPConnection("127.0.0.1", server.port)
    plain.request("POST", "/team/v1/runs", huge, {**client.headers, "connection": "close"})
    assert plain.getresponse().status == 413
    plain.close()
    for sent, status in [(b"GET / HTTP/1.1\r\nX: ".ljust(MAX_HEADER_BYTES + 1, b"a"), 431), (b"\0\r\n\r\n", 400)]:
        with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
            connection.sendall(sent)
            with http.client.HTTPResponse(connection) as response:
                response.begin()
                assert (response.status, list(json.load(response))) == (status, ["error"])
    server.send(signal.SIGINT)
    assert server.wait() == 0 and "Traceback" not in server.log
    assert first_key(server)


@on_sqlite
def test_a_signal_ends_a_start_up_that_hangs(deployment):
    deployment.write("slow.py", "import time\nprint('loading')\ntime.sleep(100)\n")
    deployment.configure({"plugins": [{"path": "slow.py"}]})
    server = deployment.spawn("serve", "--port", free_port(), env={"PERDURE_DRAIN_SECONDS": 0.3})
    server.wait_for_log("loading")
    server.terminate()
    assert server.wait(20) == 0


async def test_a_bad_address_is_one_clear_error_and_spends_no_key(empty_sqlite_url, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for address, expected in [
            ({"host": "127.0.0.1", "port": taken.getsockname()[1]}, "the port is in use"),
            ({"host": "a..b", "port": 0}, "the host is not known"),
            ({"host": "127.0.0.1", "port": 70000}, "from 0 to 65535"),
            ({"host": "127.0.0.1", "port": 0, "root_path": "/a b"}, "root path"),
        ]:
            with pytest.raises(ConfigError, match=expected):
                await serve(CONFIG, load_settings(database_url=empty_sqlite_url), asyncio.Event(), **address)
    assert "pdk_" not in capsys.readouterr().out


async def test_the_api_is_up_before_its_worker_and_stops_if_that_fails(sqlite_url, monkeypatch):
    answered = asyncio.Event()

    async def warm(*_):
        await answered.wait()
        raise ConfigError("The worker can't start")

    monkeypatch.setattr(Models, "warm", warm)
    port = free_port()
    settings = load_settings(database_url=sqlite_url)
    serving = asyncio.create_task(serve(CONFIG, settings, asyncio.Event(), host="127.0.0.1", port=port))
    await asyncio.sleep(0)
    async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
        assert (await client.get(f"http://127.0.0.1:{port}/readyz")).is_success
    answered.set()
    with pytest.raises(ConfigError, match="The worker can't start"):
        await serving


async def test_a_database_outage_is_a_503_that_passes(cluster, caplog):
    url = cluster.create_database()
    await migrate_tables(url)
    async with contextlib.aclosing(Engines(url)) as engines:
        api = Api(await engines.start(work=0))
        client = await api.client()
        path = f"/v1/runs/{(await client.start('Hello'))['id']}"
        async with api.open(client, f"{path}/events") as stream:
            await async_until(lambda: "run.queued" in stream.text, "the stream")
            await asyncio.to_thread(cluster.stop)
            for response in (await client.get("/readyz"), await client.get(path), await client.post(f"{path}/cancel")):
                assert (error_of(response, 503)["code"], response.headers["retry-after"]) == ("unavailable", "1")
                assert str(cluster.port) not in response.text
            assert str(cluster.port) in caplog.text
            assert (await client.get("/healthz")).is_success
            await asyncio.to_thread(cluster.start)
            assert (await client.get("/readyz")).is_success
            assert (await client.post(f"{path}/cancel")).is_success
            await async_until(lambda: "run.cancelled" in stream.text, "the stream to go on")
