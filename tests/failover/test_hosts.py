"""Database URLs that list several hosts."""

import socket

import pytest
from sqlalchemy import make_url

from perdure.db.database import Database
from perdure.db.engines import connect_postgres
from perdure.db.location import locate
from perdure.errors import ConfigError, Unavailable
from perdure.runtime import migrate
from perdure.settings import load_settings
from tests.support.postgres import query
from tests.support.processes import free_port


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("postgres://ann:s3,cret@a,b:6432/shop?target_session_attrs=read-write", "a:5432,b:6432"),
        ("postgresql+asyncpg://ann:s3,cret@[::1]:5433,b/shop", "[::1]:5433,b:5432"),
        ("jdbc:postgresql://a:1,b:2/shop?user=ann&password=s3,cret&targetServerType=primary", "a:1,b:2"),
        ("postgresql://ann:s3,cret@/shop?host=a,b&port=6432", "a:6432,b:6432"),
        ("postgresql://ann:s3,cret@/shop?host=a,/run/pg&port=1,2", "a:1,/run/pg:2"),
        ("postgresql://ann:s3,cret@/shop?host=a:1&host=b:2", "a:1,b:2"),
        ("postgresql://ann:s3,cret@a/shop", "a:5432"),
    ],
)
def test_each_way_of_listing_hosts_is_read(url, hosts):
    location = locate(url)
    assert (str(location), location.parameters.settings) == (f"{hosts}/shop", {})
    for address in location.addresses:
        assert str(location.at(address)).endswith(f"{address.host}:{address.port}/shop")
        assert "password=s3%2Ccret" in location.at(address).libpq_dsn


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://a:1,b:port/shop", "Host 2"),
        ("postgresql://a,,b/shop", "Host 2"),
        ("postgresql://a:70000,b/shop", "Host 1"),
        ("postgresql:///shop?host=a,b,c&port=1,2", "3 hosts but 2 ports"),
        ("postgresql://a/shop?tcp_user_timeout=soon", "whole number"),
    ],
)
def test_a_list_that_cannot_be_read_is_refused(url, cause):
    with pytest.raises(ConfigError, match=cause):
        locate(url)


async def test_migrations_and_the_checkpointer_pass_over_hosts_that_are_down_or_silent(postgres_url):
    url = make_url(postgres_url)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},127.0.0.1:{free_port()},{url.host}:{url.port}"
        await migrate(load_settings(database_url=postgres_url.replace(f"{url.host}:{url.port}", hosts)))
    assert query(postgres_url, "SELECT max(v) > 0 FROM checkpoint_migrations") == [(True,)]


async def test_with_no_primary_the_error_names_each_host():
    settings = load_settings(database_url=f"postgresql://ann@127.0.0.1:{free_port()},127.0.0.1:{free_port()}/shop")
    with pytest.raises(Unavailable, match=r"No host .* takes writes \(127.0.0.1:.*; 127.0.0.1:"):
        await Database.open(settings).__aenter__()


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux has this option")
@pytest.mark.parametrize(("parameters", "expected"), [("", 3000), ("?tcp_user_timeout=9000", 9000)])
async def test_both_drivers_give_up_a_server_that_falls_silent(postgres_server, parameters, expected):
    location = locate(postgres_server.url + parameters)
    connection = await connect_postgres(location)
    connected = connection._transport.get_extra_info("socket")
    assert connected.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == expected
    assert connected.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert f"tcp_user_timeout={expected}" in location.libpq_dsn
    await connection.close()
