"""The harness does what other tests' claims rest on: a crash is a crash, and the pooler really pools."""

import json
import os
import sys

import psycopg
import pytest

from tests.support import scripts
from tests.support.environment import clean_environment
from tests.support.postgres import URL_VARIABLE, PgBouncer, any_server, query
from tests.support.processes import Process, free_port
from tests.support.programs import MissingService


def test_a_crashed_cluster_recovers_its_commits_and_can_be_dumped(cluster):
    url = cluster.create_database()
    query(url, "CREATE TABLE kept AS SELECT 'committed' AS word")
    with psycopg.connect(url) as open_transaction:
        open_transaction.execute("INSERT INTO kept VALUES ('uncommitted')")
        cluster.crash()
        with pytest.raises(psycopg.OperationalError):
            open_transaction.commit()

    cluster.start()

    assert "automatic recovery in progress" in cluster.log
    assert query(cluster.restore(cluster.dump(url)), "SELECT word FROM kept") == [("committed",)]


def test_pgbouncer_shares_a_connection_between_transactions(empty_postgres_url):
    with (
        PgBouncer(empty_postgres_url, pool_size=1) as pooler,
        psycopg.connect(pooler.url, autocommit=True) as first,
        psycopg.connect(pooler.url, autocommit=True) as second,
    ):
        backends = {client.execute("SELECT pg_backend_pid()").fetchone() for client in (first, second)}
    assert len(backends) == 1


def test_a_named_server_that_is_down_is_not_replaced_by_another(monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, f"postgresql://postgres@127.0.0.1:{free_port()}/postgres")
    with pytest.raises(MissingService, match=URL_VARIABLE), any_server():
        pass


def test_keys_and_settings_do_not_reach_a_process(monkeypatch):
    private = ["OPENAI_API_KEY", "groq_api_key", "AWS_SECRET_ACCESS_KEY", "PERDURE_DATABASE_URL", "OLLAMA_API_BASE"]
    for name in [*private, "PERDURE_TEST_KEPT"]:
        monkeypatch.setenv(name, "x")
    assert os.environ.keys() - clean_environment().keys() == set(private)


def test_waiting_on_a_process_that_died_shows_its_log(tmp_path):
    process = Process([sys.executable, "-c", "raise SystemExit('no such port')"], tmp_path / "server.log")
    with pytest.raises(AssertionError, match=r"(?s)server exited with 1.*no such port"):
        process.wait_until(lambda: False, "it is ready")


async def test_the_script_model_finds_its_place_from_the_conversation():
    both = scripts.calls(scripts.call("lookup", order="A"), scripts.call("ship", order="A"))
    earlier = [{"role": "user", "content": "hello"}, {"role": "assistant", "content": "hello"}]
    messages = [*earlier, {"role": "user", "content": scripts.script(both)}]

    reply = await scripts.model(messages, [])
    names = [call["function"]["name"] for call in reply["tool_calls"]]
    answer = await scripts.model([*messages, reply, *({"role": "tool", "content": name} for name in names)], [])

    assert json.loads(answer["content"]) == ["lookup", "ship"]
