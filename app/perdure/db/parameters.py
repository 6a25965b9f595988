"""Sorts the parameters of a Postgres URL, so that asyncpg and libpq connect in the same way."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perdure.errors import ConfigError


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FOR_BOTH = _names(
    "application_name dbname gsslib host krbsrvname options passfile password port service ssl_max_protocol_version"
    " ssl_min_protocol_version sslcert sslcrl sslkey sslmode sslnegotiation sslpassword sslrootcert"
    " target_session_attrs user"
)
_FOR_LIBPQ = _names(
    "channel_binding connect_timeout fallback_application_name gssdelegation gssencmode keepalives keepalives_count"
    " keepalives_idle keepalives_interval load_balance_hosts sslcertmode sslcompression sslsni tcp_user_timeout"
)
# Hosts add these for their own statistics, or to tune another client's pool, cache or timeouts.
_FOR_OTHERS = _names(
    "binary_parameters charset client_encoding connection_limit connecttimeout default_query_exec_mode encoding"
    " logintimeout max_connection_lifetime max_idle_connection_lifetime pgbouncer pool prepare prepared_statements"
    " prepared_statement_cache_size preparethreshold reconnect serverversion socket_timeout sockettimeout"
    " statement_cache_size supa uselibpqcompat workaround"
)
_SPELLINGS = {"applicationname": "application_name", "channelbinding": "channel_binding", "database": "dbname"}
_SSL_MODES = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}
# asyncpg can't meet these demands. Each has the variable that libpq also reads, and the values that demand nothing.
_DEMANDS = {
    "channel_binding": ("PGCHANNELBINDING", ("prefer", "disable")),
    "gssencmode": ("PGGSSENCMODE", ("prefer", "disable")),
    "sslcertmode": ("PGSSLCERTMODE", ("allow",)),
    "require_auth": ("PGREQUIREAUTH", ()),
    "requirepeer": ("PGREQUIREPEER", ()),
    "sslcrldir": ("PGSSLCRLDIR", ()),
}
# A server that vanishes sends no reset. With these, the kernel gives it up after about three seconds of silence.
_KEEPALIVES = {
    "keepalives": "1",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "2",
    "tcp_user_timeout": "3000",
}
_SEARCH_PATH_OPTION = re.compile(r"(?:^|\s)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)")
_FIRST_SCHEMA = re.compile(r'\s*(?:"((?:[^"]|"")+)"|([^,\s]+))')


@dataclass(frozen=True)
class Parameters:
    connection: Mapping[str, str]
    """The keys are libpq's names."""
    settings: Mapping[str, str]
    """These go to the server. It refuses a name that it doesn't know, so a misspelt parameter is never ignored."""

    @property
    def schema(self) -> str | None:
        """Return the schema that the URL names for our tables."""
        if not (first := _FIRST_SCHEMA.match(self.settings.get("search_path", ""))):
            return None
        name = first[1].replace('""', '"') if first[1] else first[2].lower()
        return None if name == "$user" else name

    @property
    def keepalives(self) -> dict[str, int]:
        return {name: int(self.connection.get(name, default)) for name, default in _KEEPALIVES.items()}

    def without_search_path(self) -> "Parameters":
        return Parameters(self.connection, {k: v for k, v in self.settings.items() if k != "search_path"})

    def for_asyncpg(self) -> dict[str, str]:
        return {name: value for name, value in self.connection.items() if name in _FOR_BOTH} | dict(self.settings)

    def for_libpq(self) -> dict[str, str]:
        """libpq takes the server's settings only inside `options`."""
        settings = ["-c " + re.sub(r"([\\\s])", r"\\\1", f"{name}={value}") for name, value in self.settings.items()]
        options = " ".join([self.connection.get("options", ""), *settings]).strip()
        return _KEEPALIVES | dict(self.connection) | ({"options": options} if options else {})


def read_parameters(query: Mapping[str, str | tuple[str, ...]]) -> Parameters:
    given = {
        _SPELLINGS.get(name.lower(), name.lower()): value if isinstance(value, str) else value[-1]
        for name, value in query.items()
    }
    given = {name: value for name, value in given.items() if name not in _FOR_OTHERS and not name.startswith("pool_")}
    _refuse_demands(given)
    for name in _KEEPALIVES:
        if not given.get(name, "0").isdecimal():
            raise ConfigError(f"In the database URL (PERDURE_DATABASE_URL), {name} must be a whole number")
    _settle_tls(given)
    _settle_search_path(given)
    connection = {name: value for name, value in given.items() if name in _FOR_BOTH or name in _FOR_LIBPQ}
    return Parameters(connection, {name: value for name, value in given.items() if name not in connection})


def _refuse_demands(given: Mapping[str, str]) -> None:
    for name, (variable, harmless) in _DEMANDS.items():
        if (value := given.get(name) or os.environ.get(variable)) and value not in harmless:
            source = "The database URL (PERDURE_DATABASE_URL)" if name in given else variable
            raise ConfigError(
                f"{source} asks for {name}={value}, which Perdure's driver, asyncpg, can't enforce. Take it out. "
                "To be sure of the server, put sslmode=verify-full in the URL, which checks its certificate"
            )


def _settle_tls(given: dict[str, str]) -> None:
    if mode := given.pop("ssl", None):
        given.setdefault("sslmode", mode)
    if mode := given.get("sslmode", "").lower():
        given["sslmode"] = _SSL_MODES.get(mode, mode)
    if accepted := given.pop("sslaccept", None):  # this is Prisma's, and there `sslcert` is the authority's certificate
        if "sslcert" in given and "sslkey" not in given:
            given.setdefault("sslrootcert", given.pop("sslcert"))
        if accepted != "accept_invalid_certs":
            given["sslmode"] = "verify-full"
    mode = given.get("sslmode") or os.environ.get("PGSSLMODE", "")
    roots = given.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    if roots == "system" and mode not in ("", "verify-full"):
        # Anybody can get a certificate from a public authority, so only the name in it proves anything.
        raise ConfigError(f"The database's sslrootcert=system needs sslmode=verify-full, not {mode}")
    has_own_roots = roots or Path(os.path.expanduser("~/.postgresql/root.crt")).exists()  # noqa: PTH111
    if roots == "system" or (mode == "verify-full" and not has_own_roots):
        given |= {"sslmode": "verify-full", "sslrootcert": _system_certificates()}


def _system_certificates() -> str:
    """asyncpg takes only a file, and the OpenSSL that comes with psycopg doesn't know where this system's is."""
    paths = ssl.get_default_verify_paths()
    bundles = [paths.cafile, *(f"{paths.capath}/{name}" for name in ("ca-certificates.crt", "ca-bundle.crt"))]
    if found := next((bundle for bundle in bundles if bundle and Path(bundle).is_file()), None):
        return found
    raise ConfigError("This system's certificates were not found. Name their file in the database URL's sslrootcert")


def _settle_search_path(given: dict[str, str]) -> None:
    options = given.pop("options", "")
    paths = [re.sub(r"\\(.)", r"\1", path) for path in _SEARCH_PATH_OPTION.findall(options)[-1:]]
    if rest := _SEARCH_PATH_OPTION.sub("", options).strip():
        given["options"] = rest
    paths += [given.pop(name) for name in ("search_path", "currentschema") if name in given]
    if schema := given.pop("schema", None):  # Prisma gives one name, which is case-sensitive
        paths.append(schema if re.fullmatch("[a-z_][a-z0-9_]*", schema) else '"' + schema.replace('"', '""') + '"')
    if len(set(paths)) > 1:
        raise ConfigError(f"The database URL (PERDURE_DATABASE_URL) names different schemas: {' and '.join(paths)}")
    if paths:
        given["search_path"] = paths[0]
