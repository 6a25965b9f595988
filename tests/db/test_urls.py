import socket
import traceback
from urllib.parse import quote

import pytest
from psycopg import sql
from sqlalchemy import literal, select

from perdure.db.database import Database
from perdure.db.location import locate
from perdure.errors import ConfigError, Unavailable
from perdure.settings import load_settings
from tests.support.postgres import Cluster, query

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


async def test_required_tls_is_never_dropped(guarded):
    url = filled("postgresql://ann:{password}@{at}/postgres?sslmode=require", guarded)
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
