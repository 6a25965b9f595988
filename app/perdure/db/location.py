"""Reads a database URL in any of its common spellings."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from perdure.db.parameters import Parameters, read_parameters
from perdure.errors import ConfigError

_FORMS = "use postgresql://user:password@host:5432/name or sqlite:///path/to/file.db"
# The rest of such a password would be taken for the host or the database, and shown in messages.
_AT_IN_PASSWORD = re.compile(r"[^:]*://[^:/]*:[^@]*@(?![^@]*\?\w+=).*@")
_SEVERAL_HOSTS = re.compile(r"([^:]*://(?:[^@/?]*@)?)([^@/?]*,[^@/?]*)((?:[/?].*)?)", re.DOTALL)
_ADDRESS = re.compile(r"(?:\[(.+)]|([^:]+))(?::([0-9]{1,5}))?")


@dataclass(frozen=True)
class SqliteFile:
    path: Path

    def __str__(self) -> str:
        return str(self.path)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class PostgresServer:
    url: URL = field(repr=False)
    parameters: Parameters = field(repr=False, hash=False)
    addresses: tuple[Address, ...] = ()
    """It is empty unless the URL lists several hosts."""

    def __str__(self) -> str:
        """Leave out the password, which may also stand in the query, so that the result is safe to show."""
        url = self.url
        host = unquote(url.host or "") or url.query.get("host", "localhost")
        hosts = ",".join(map(str, self.addresses)) or f"{host}:{url.port or url.query.get('port', 5432)}"
        return f"{hosts}/{url.database or url.query.get('dbname', '')}"

    def at(self, address: Address) -> "PostgresServer":
        """The same database on one of its hosts."""
        if not address.host.startswith("/"):
            return PostgresServer(self.url.set(host=address.host, port=address.port), self.parameters)
        socket = {"host": address.host, "port": str(address.port)}
        parameters = replace(self.parameters, connection={**self.parameters.connection, **socket})
        return PostgresServer(self.url.update_query_dict(socket), parameters)

    @property
    def libpq_dsn(self) -> str:
        return self._dsn(self.parameters.for_libpq())

    @property
    def asyncpg_dsn(self) -> str:
        return self._dsn(self.parameters.for_asyncpg())

    def _dsn(self, query: dict[str, str]) -> str:
        url = self.url
        base = URL.create(url.drivername, url.username, None, url.host, url.port, url.database).render_as_string()
        if url.password:
            query["password"] = url.password
        # libpq reads "+" as itself, not as a space.
        return f"{base}?{urlencode(query, quote_via=quote)}" if query else base


Location = SqliteFile | PostgresServer


def locate(database_url: str) -> Location:
    text = database_url.strip().strip("\"'")  # `docker run --env-file` keeps the quotes
    text = text.removeprefix("jdbc:")
    if _AT_IN_PASSWORD.match(text):
        raise ConfigError("The database URL (PERDURE_DATABASE_URL) has an '@' in its password; write it as %40")
    listed = ""
    if text.lower().startswith("postgres") and (several := _SEVERAL_HOSTS.fullmatch(text)):
        text, listed = several[1] + several[3], several[2]
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise ConfigError(f"The database URL (PERDURE_DATABASE_URL) can't be read; {_FORMS}") from None
    backend = url.drivername.partition("+")[0].lower()
    if backend == "sqlite":
        if url.host or not url.database or ":memory:" in url.database or url.query.get("mode") == "memory":
            raise ConfigError(f"The SQLite URL (PERDURE_DATABASE_URL) must name a file, after three slashes; {_FORMS}")
        return SqliteFile(Path(url.database).expanduser().resolve())
    if backend not in ("postgres", "postgresql"):
        raise ConfigError(
            f"The database URL (PERDURE_DATABASE_URL) names '{backend}', which is not supported; {_FORMS}"
        )
    url = url.set(drivername="postgresql")
    if addresses := _addresses(url, listed):
        # Perdure chooses the host itself, and always needs the primary.
        chosen = ("host", "port", "target_session_attrs", "targetServerType", "load_balance_hosts", "loadBalanceHosts")
        url = url.difference_update_query(chosen)
    return PostgresServer(url, read_parameters(url.query), addresses)


def _addresses(url: URL, listed: str) -> tuple[Address, ...]:
    """Several hosts stand before the path, as libpq has them, or in the query, as libpq and SQLAlchemy do."""
    hosts = (listed or ",".join(url.normalized_query.get("host", ()))).split(",")
    if len(hosts) < 2:
        return ()
    ports = ",".join(url.normalized_query.get("port", ("5432",))).split(",")
    ports *= len(hosts) if len(ports) == 1 else 1
    if len(ports) != len(hosts):
        raise ConfigError(f"The database URL (PERDURE_DATABASE_URL) has {len(hosts)} hosts but {len(ports)} ports")
    addresses = []
    for place, (host, port) in enumerate(zip(hosts, ports, strict=True), 1):
        found = _ADDRESS.fullmatch(unquote(host).strip())
        port = (found and found[3]) or port.strip() or "5432"
        if not (found and port.isdecimal() and 0 < int(port) < 65536):
            raise ConfigError(f"Host {place} of the database URL (PERDURE_DATABASE_URL) can't be read; use host:port")
        addresses.append(Address(found[1] or found[2], int(port)))
    return tuple(dict.fromkeys(addresses))
