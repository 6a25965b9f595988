import asyncio
import os
import socket
import stat
import subprocess
import traceback
from urllib.parse import quote

import pytest
from psycopg import sql
from sqlalchemy import func, literal, select, text

from perdure.db.database import Database
from perdure.db.engines import connect_postgres
from perdure.db.location import locate
from perdure.db.schema import migrate_tables
from perdure.errors import ConfigError, Unavailable
from perdure.settings import load_settings
from tests.db.one_node import run_a_graph
from tests.support.postgres import Cluster, PgBouncer, query
from tests.support.programs import require_program

PASSWORD = "s3cret p@ss:/?#%+&=é"
PLAIN = "s3cret:a/b#c!$"


@pytest.fixture(scope="module")
def guarded():
    """A server that asks two of its users for their passwords, and has a Unix socket."""
    with Cluster(unix_socket_directories=".") as cluster:
        for user, password in (("ann", PASSWORD), ("bob", PLAIN)):
            query(cluster.url, sql.SQL("CREATE USER {} PASSWORD {}").format(sql.Identifier(user), password))
        rules = cluster.folder / "data" / "pg_hba.conf"
        rules.write_text(f"host all ann,bob 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
        cluster.restart()
        yield cluster


def filled(template, cluster):
    folder = str(cluster.folder / "data")
    return template.format(
        at=f"127.0.0.1:{cluster.port}",
        port=cluster.port,
        password=quote(PASSWORD, safe=""),
        plain=PLAIN,
        folder=folder,
        quoted_folder=quote(folder, safe=""),
    )


async def answers(url):
    async with Database.open(load_settings(database_url=url)) as database:
        return await database.scalar(select(literal(1))) == 1


async def refusal(url, kind=ConfigError):
    with pytest.raises(kind) as raised:
        await answers(url)
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))
    return raised.value.message


@pytest.mark.parametrize(
    "url",
    [
        "postgres://ann:{password}@{at}/postgres",
        "postgresql+asyncpg://ann:{password}@{at}/postgres?ssl=false",
        "postgresql+psycopg2://ann:{password}@{at}/postgres?sslmode=disable",
        "POSTGRESQL://bob:{plain}@{at}/postgres?sslmode=prefer&application_name=my%20app",
        ' "postgresql://ann:{password}@{at}/postgres"\r\n',
        "postgresql://{at}/postgres?user=ann&password={password}",
        "postgresql://postgres@{at}/postgres?connect_timeout=10&channel_binding=prefer&keepalives_idle=30",
        "postgresql://postgres@{at}/postgres?pgbouncer=true&options=-c%20search_path%3Dpublic",
        "postgresql://postgres@{at}",
        "postgres://postgres@{at}/postgres?supa=base-pooler.x&workaround=supabase-pooler.vercel",
        "postgresql://postgres@{at}/postgres?schema=public&connection_limit=1&pool_timeout=0&socket_timeout=5",
        "jdbc:postgresql://{at}/postgres?user=ann&password={password}&ApplicationName=shop&currentSchema=public",
        "postgresql://postgres@{at}/postgres?sslmode=disable&sslmode=Prefer&uselibpqcompat=true&TimeZone=UTC",
        "postgresql://postgres@/postgres?host={folder}&port={port}",
        "postgresql://postgres@{quoted_folder}:{port}/postgres",
    ],
)
async def test_postgres_is_reached_by_each_spelling(guarded, url):
    url = filled(url, guarded)
    assert await answers(url)
    assert query(locate(url).libpq_dsn, "SELECT 1") == [(1,)]  # as the checkpointer connects
    assert str(guarded.port) in str(locate(url))
    assert "s3cret" not in f"{locate(url)} {locate(url)!r}"


@pytest.mark.parametrize("url", ["sqlite:///a b/c%d.db", "sqlite+aiosqlite:///./new/folder/é.db", "sqlite:///~/x.db"])
async def test_a_sqlite_file_is_made_where_the_url_says(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert await answers(url)
    assert (tmp_path / url.partition(":///")[2].removeprefix("~/")).is_file()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("host=db user=ann password=s3cret", "can't be read"),
        ("perdure.db", "can't be read"),
        ("postgresql://ann:s3cret@db:port/name", "can't be read"),
        ("mysql://ann:s3cret@db/name", "'mysql', which is not supported"),
        ("postgresql://ann:p@s3cret@db/name", "%40"),
        ("postgresql://ann:p@s3cret/x@db/name", "%40"),
        ("postgresql://ann:p@s3cret?x@db/name?sslmode=require", "%40"),
        ("postgresql://ann:s3cret@db/name?sslmode=require&channel_binding=require", "channel_binding=require"),
        ("postgresql://ann:s3cret@db/name?gssencmode=require", "gssencmode=require"),
        ("postgresql://ann:s3cret@db/name?require_auth=scram-sha-256", "require_auth"),
        ("postgresql://ann:s3cret@db/name?sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("postgresql://ann:s3cret@db/name?schema=one&search_path=other", "different schemas"),
        ("sqlite://perdure.db", "three slashes"),
        ("sqlite:///:memory:", "must name a file"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(url, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        locate(url)
    assert "s3cret" not in raised.value.message


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://ann:s3cret-wrong@{at}/postgres", "password authentication failed"),
        ("postgresql://ann:{password}@{at}/missing", '"missing" does not exist'),
        ("postgresql://ann:{password}@{at}/postgres?sslmode=sometimes", "sslmode"),
        ("postgresql://ann:{password}@{at}/postgres?colour=red", "colour"),
    ],
)
async def test_a_refusal_by_the_server_is_explained(guarded, url, cause):
    assert cause in await refusal(filled(url, guarded))


@pytest.mark.parametrize("demand", ["sslmode=require", "ssl=true", "sslmode=no-verify", "sslaccept=strict"])
async def test_required_tls_is_never_dropped(guarded, demand):
    url = filled("postgresql://ann:{password}@{at}/postgres?" + demand, guarded)
    assert "SSL" in await refusal(url, (ConfigError, Unavailable))


async def test_a_server_that_is_down_is_named():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{not_listening.getsockname()[1]}/shop"
        url = f"postgresql://ann:{quote(PASSWORD, safe='')}@{place}"
        assert f"{place} is unavailable" in await refusal(url, Unavailable)


async def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("Remember the milk.\n" * 100)
    assert f"{notes}: file is not a database" in await refusal(f"sqlite:///{notes}")
    assert notes.read_text() == "Remember the milk.\n" * 100
    assert str(tmp_path) in await refusal(f"sqlite:///{tmp_path}")
    assert str(notes) in await refusal(f"sqlite:///{notes}/perdure.db")


def schemas_with_tables(url):
    tables = "SELECT schemaname, tablename FROM pg_tables WHERE tablename IN ('perdure_runs', 'checkpoints')"
    return [schema for schema, _ in query(url, tables)]


@pytest.mark.parametrize(
    ("parameters", "schema"),
    [
        ("search_path=Agents,%20extensions", "agents"),
        ("schema=My%20Agents", "My Agents"),
        ("options=-c%20lock_timeout%3D9s%20-csearch_path%3Dagents", "agents"),
    ],
)
async def test_all_tables_go_in_the_schema_that_the_url_names(empty_postgres_url, parameters, schema):
    await migrate_tables(url := f"{empty_postgres_url}?{parameters}")
    await run_a_graph(url)
    assert schemas_with_tables(empty_postgres_url) == [schema, schema]


async def test_a_schema_behind_a_pooler_is_used_or_refused(empty_postgres_url):
    with PgBouncer(empty_postgres_url) as pooler:
        assert "ALTER ROLE" in await refusal(f"{pooler.url}?schema=agents")
        await migrate_tables(url := f"{pooler.url}?pgbouncer=true&schema=public")
        await run_a_graph(url)
    assert schemas_with_tables(empty_postgres_url) == ["public", "public"]


async def test_a_pooler_need_not_set_the_encoding_for_each_transaction(empty_postgres_url):
    with PgBouncer(empty_postgres_url) as pooler:
        connection = await connect_postgres(locate(pooler.url))
        try:
            assert connection.get_settings().client_encoding == query(empty_postgres_url, "SHOW client_encoding")[0][0]
        finally:
            await connection.close()


async def test_a_server_setting_reaches_both_drivers(guarded):
    url = f"{guarded.url}?lock_timeout=7s&options=-c%20work_mem%3D9MB"
    assert query(locate(url).libpq_dsn, "SELECT current_setting('lock_timeout'), current_setting('work_mem')") == [
        ("7s", "9MB")
    ]
    async with Database.open(load_settings(database_url=url)) as database:
        assert await database.scalar(select(func.current_setting("lock_timeout"))) == "7s"
        assert await database.scalar(select(func.current_setting("work_mem"))) == "9MB"


def test_channel_binding_is_not_dropped_from_the_environment_either(monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(ConfigError, match="PGCHANNELBINDING"):
        locate("postgresql://db/name")


async def test_the_systems_certificates_vouch_for_the_server(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with Cluster() as cluster:
        data = cluster.folder / "data"
        request = "req -x509 -nodes -newkey rsa:2048 -keyout server.key -out server.crt -subj /CN=db"
        command = [require_program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
        await asyncio.to_thread(subprocess.run, command, cwd=data, check=True, capture_output=True)
        os.chown(data / "server.key", data.stat().st_uid, -1)
        query(cluster.url, "ALTER SYSTEM SET ssl = on")
        cluster.restart()
        urls = [f"{cluster.url}?{tls}" for tls in ("sslrootcert=system", "sslmode=verify-full", "sslaccept=strict")]
        for url in urls:
            assert "certificate" in await refusal(url, (ConfigError, Unavailable))
        monkeypatch.setenv("SSL_CERT_FILE", str(data / "server.crt"))
        for url in urls:
            assert await answers(url)
            assert query(locate(url).libpq_dsn, "SELECT 1") == [(1,)]


async def test_new_sqlite_files_and_folders_are_their_owners_alone(tmp_path):
    tmp_path.chmod(0o755)
    url = f"sqlite:///{tmp_path}/new/data/perdure.db"
    await migrate_tables(url)
    await run_a_graph(url)
    async with Database.open(load_settings(database_url=url)) as database:
        await database.scalar(text("SELECT count(*) FROM perdure_runs"))
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert {"new", "data", "perdure.db", "perdure.db-wal", "perdure.db.checkpoints"} <= modes.keys()
    assert set(modes.values()) == {0o700, 0o600}
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
