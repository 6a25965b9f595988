"""Real Postgres for tests and benchmarks: a server to share, a cluster to crash, and PgBouncer."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psutil
import psycopg
from psycopg import sql
from sqlalchemy import make_url

from tests.support.processes import Process, free_port
from tests.support.programs import MissingProgram, MissingService, require_program
from tests.support.waiting import until

URL_VARIABLE = "PERDURE_TEST_POSTGRES_URL"
IMAGE = "postgres:17"

# Where packages put the server's programs when they keep them off the PATH.
_INSTALL_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


class Server:
    """A running Postgres on which we may create databases. Names are unique, so many runs can share it."""

    def __init__(self, url):
        self.url = _text(make_url(url).set(drivername="postgresql"))

    def url_of(self, name):
        return _text(make_url(self.url).set(database=name))

    def create_database(self, template_url=None):
        """Make an empty database, or a copy of another on this server, and return its URL."""
        name = f"perdure_test_{uuid.uuid4().hex[:16]}"
        template = make_url(template_url).database if template_url else "template0"
        statement = sql.SQL("CREATE DATABASE {} TEMPLATE {}")
        query(self.url, statement.format(sql.Identifier(name), sql.Identifier(template)))
        return self.url_of(name)

    def drop_database(self, url):
        name = sql.Identifier(make_url(url).database)
        query(self.url, sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(name))

    @contextlib.contextmanager
    def database(self, template_url=None):
        url = self.create_database(template_url)
        try:
            yield url
        finally:
            self.drop_database(url)


class Cluster(Server):
    """A throwaway Postgres from installed binaries. Use it in a `with` block.

    `fsync=False` still survives `crash`, which loses the processes but not the operating system's cache.
    Benchmarks want `fsync=True`. Other keywords are server settings, such as `max_connections=20`.
    """

    def __init__(self, *, fsync=False, **settings):
        self.binaries = find_binaries()
        self.port = free_port()
        super().__init__(f"postgresql://postgres@127.0.0.1:{self.port}/postgres")
        self._settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if fsync else "off",
            **settings,
        }
        self._process = None

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self.folder = cleanup.enter_context(_service_folder("postgres"))
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            _run([self.binaries / "initdb", *options, self.folder / "data"], cwd=self.folder, **_unprivileged())
            cleanup.callback(self.stop)
            self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def log(self):
        return self._process.log

    def start(self):
        """Start on the same port as before, and return once recovery is over."""
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [self.binaries / "postgres", "-D", self.folder / "data", *settings]
        self._process = Process(command, self.folder / "postgres.log", cwd=self.folder, **_unprivileged())
        self._process.wait_until(lambda: _answers(self.url), "Postgres accepts connections")

    def stop(self):
        """Shut down cleanly, ending the open connections."""
        if self._process and self._process.alive:
            self._process.send(signal.SIGINT)
            self._process.wait()

    def crash(self):
        """`kill -9` every process of the server. The next `start` recovers from the write-ahead log."""
        # Each backend has a process group of its own. Freezing the parent first means that none is missed.
        self._process.freeze()
        backends = psutil.Process(self._process.pid).children(recursive=True)
        for backend in backends:
            with contextlib.suppress(psutil.NoSuchProcess):
                backend.kill()
        self._process.kill()
        until(lambda: all(map(_ended, backends)), "Postgres's backends to end")

    def restart(self):
        self.stop()
        self.start()

    def dump(self, url, *options):
        """The database as SQL text, from pg_dump."""
        return _run([self.binaries / "pg_dump", *options, "--dbname", url])

    def restore(self, dump):
        """Load a dump into a new database, and return its URL."""
        url = self.create_database()
        _run([self.binaries / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--dbname", url], input=dump)
        return url


class PgBouncer:
    """PgBouncer in transaction mode before one database. In a `with` block, `url` reaches it through the pooler."""

    def __init__(self, database_url, *, pool_size=5):
        self._target = make_url(database_url)
        self._pool_size = pool_size
        self.port = free_port()
        self.url = _text(self._target.set(host="127.0.0.1", port=self.port, query={}))

    def __enter__(self):
        program = require_program("pgbouncer")
        with contextlib.ExitStack() as cleanup:
            folder = cleanup.enter_context(_service_folder("pgbouncer"))
            config = folder / "pgbouncer.ini"
            config.write_text(self._config())
            config.chmod(0o644)
            self.process = Process([program, config], folder / "pgbouncer.log", cwd=folder, **_unprivileged())
            cleanup.callback(self.process.kill)
            self.process.wait_until(lambda: _answers(self.url), "PgBouncer accepts connections")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _config(self):
        target = self._target
        parts = {"host": target.host, "port": target.port, "user": target.username, "password": target.password}
        connection = " ".join("{}='{}'".format(k, str(v).replace("'", "''")) for k, v in parts.items() if v)
        lines = [
            "[databases]",
            f"{target.database} = {connection}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            f"default_pool_size = {self._pool_size}",
            "max_client_conn = 500",
            # Hands out its connections in turn, so that code which relies on session state fails every time.
            "server_round_robin = 1",
        ]
        return "\n".join(lines) + "\n"


@contextlib.contextmanager
def any_server():
    """The server that PERDURE_TEST_POSTGRES_URL names, else one in a container, else a throwaway cluster."""
    if url := os.environ.get(URL_VARIABLE):
        server = Server(url)
        try:
            query(server.url, "SELECT 1")
        except psycopg.OperationalError as error:
            raise MissingService(f"{URL_VARIABLE} names a server that does not answer: {error}") from None
        yield server
        return
    with contextlib.ExitStack() as cleanup:
        try:
            server = cleanup.enter_context(_container())
        except Exception as no_container:
            try:
                server = cleanup.enter_context(Cluster())
            except MissingService as no_binaries:
                raise MissingService(
                    f"The tests need Postgres. Set {URL_VARIABLE}, start Docker or install Postgres.\n"
                    f"Docker: {no_container}\nBinaries: {no_binaries}"
                ) from None
        yield server


def query(url, statement, parameters=None):
    """Run one statement on a connection of its own, and return its rows."""
    with psycopg.connect(url, autocommit=True, connect_timeout=30, prepare_threshold=None) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []


def find_binaries():
    """The folder that holds initdb and postgres."""
    on_path = shutil.which("initdb")
    folders = [Path(on_path).resolve().parent] if on_path else []
    for pattern in _INSTALL_FOLDERS:
        folders += sorted(Path("/").glob(pattern), reverse=True)
    for folder in folders:
        if (folder / "postgres").exists() and (folder / "initdb").exists():
            return folder
    raise MissingProgram("Postgres's server programs are not installed (apt install postgresql, or put initdb on PATH)")


@contextlib.contextmanager
def _container():
    from testcontainers.community.postgres import PostgresContainer

    container = PostgresContainer(IMAGE, driver=None).with_command("postgres -c fsync=off -c max_connections=300")
    with container:
        yield Server(container.get_connection_url())


def _unprivileged():
    """Options for `subprocess`: Postgres and PgBouncer both refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextlib.contextmanager
def _service_folder(name):
    # Not under pytest's tmp_path, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix=f"perdure-{name}-") as folder:
        if account := _unprivileged():
            os.chown(folder, account["user"], account["group"])
        yield Path(folder)


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, **options)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def _answers(url):
    try:
        return query(url, "SELECT 1")
    except psycopg.OperationalError:
        return None


def _ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _text(url):
    return url.render_as_string(hide_password=False)
