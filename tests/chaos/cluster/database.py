"""Three Postgres hosts under Patroni, its etcd, and a PgBouncer. Their data is in memory."""

import asyncio
import contextlib
import os
import pwd
import shutil
import signal

import aiohttp
import psycopg
import yaml

from tests.chaos.cluster.namespaces import SCRATCH, run
from tests.support.postgres import find_binaries, query
from tests.support.processes import Process
from tests.support.waiting import async_until

PORT, NAME = 5432, "perdure"
_POOLER_PORT, _PATRONI_PORT, _ETCD_PORT = 6432, 8008, 2379
_DISK = "8G"
_PATRONI = {"ttl": 7, "loop_wait": 1, "retry_timeout": 3, "maximum_lag_on_failover": 2**40}
"""Far quicker than its defaults, so that a failover takes about 8 s. A replica is promoted however far it lags."""
_POSTGRES = {
    "max_connections": 300,
    "shared_buffers": "512MB",
    "wal_keep_size": "128MB",
    "max_wal_size": "256MB",
    "wal_sender_timeout": "10s",
    "wal_receiver_timeout": "10s",
    "wal_retrieve_retry_interval": "500ms",
    "unix_socket_directories": "",
}
_POOLER = {
    "listen_port": _POOLER_PORT,
    "unix_socket_dir": "",
    "auth_type": "any",
    "pool_mode": "transaction",
    "default_pool_size": 60,
    "max_client_conn": 500,
    "log_connections": 0,
    "log_disconnections": 0,
    # With its defaults, it takes 15 s or more to give up on a host that has died.
    "server_connect_timeout": 2,
    "server_login_retry": 0.5,
    "tcp_user_timeout": 5000,
    "tcp_keepidle": 2,
    "tcp_keepintvl": 1,
}
_REJOIN_SECONDS = 90


class Database:
    def __init__(self, network, logs, *, synchronous):
        self._logs, self.synchronous = logs, synchronous
        self.nodes = [network.add_host(f"postgres-{number}") for number in (1, 2, 3)]
        self.etcd, self.pooler = network.add_host("etcd"), network.add_host("pgbouncer")
        self.primary = self.nodes[0]
        self._account, self._processes = pwd.getpwnam("nobody"), {}
        for host in (*self.nodes, self.etcd, self.pooler):
            _home(host).mkdir()
            owner = f"uid={self._account.pw_uid},gid={self._account.pw_gid}"
            run("mount", "-t", "tmpfs", "-o", f"size={_DISK},{owner}", "disk", _home(host))
        self.url_of_all = f"postgresql://postgres@{','.join(f'{node.address}:{PORT}' for node in self.nodes)}/{NAME}"
        self.url_of_pooler = f"postgresql://postgres@{self.pooler.address}:{_POOLER_PORT}/{NAME}"

    @property
    def url(self):
        return url_of(self.primary, NAME)

    @property
    def replicas(self):
        return [node for node in self.nodes if node != self.primary]

    async def start(self):
        url = f"http://{self.etcd.address}:{_ETCD_PORT}"
        self._spawn(
            self.etcd, "etcd", "--data-dir=data", f"--listen-client-urls={url}", f"--advertise-client-urls={url}"
        )
        self.start_node(self.primary)
        await async_until(self._members, "Patroni's first node", interval=0.5)
        for node in self.replicas:
            self.start_node(node)
        await self.until_healthy()
        query(url_of(self.primary), f"CREATE DATABASE {NAME}")
        self._spawn(self.pooler, "pgbouncer", self._configure_pooler())

    def follow(self, primary):
        """Point PgBouncer at a new primary, as a callback of Patroni's would."""
        self.primary = primary
        self._configure_pooler()
        self._processes[self.pooler].send(signal.SIGHUP)

    def start_node(self, node):
        synchronous = dict.fromkeys(("synchronous_mode", "synchronous_mode_strict"), self.synchronous)
        config = {
            "scope": NAME,
            "name": node.namespace.name,
            "etcd3": {"host": f"{self.etcd.address}:{_ETCD_PORT}"},
            "restapi": dict.fromkeys(("listen", "connect_address"), f"{node.address}:{_PATRONI_PORT}"),
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": _PATRONI | synchronous | {"postgresql": {"use_pg_rewind": True, "parameters": _POSTGRES}},
                "initdb": [{"encoding": "UTF8"}, "no-locale", "no-sync"],
            },
            "postgresql": {
                **dict.fromkeys(("listen", "connect_address"), f"{node.address}:{PORT}"),
                "data_dir": str(_home(node) / "data"),
                "bin_dir": str(find_binaries()),
                "pgpass": str(_home(node) / "pgpass"),
                "authentication": {role: {"username": "postgres"} for role in ("superuser", "replication")},
                "pg_hba": [f"host {database} all all trust" for database in ("all", "replication")],
                "basebackup": {"checkpoint": "fast"},
                "remove_data_directory_on_rewind_failure": True,
                "remove_data_directory_on_diverged_timelines": True,
            },
        }
        self._spawn(node, "patroni", _write(node, "patroni.yaml", yaml.safe_dump(config)))

    def kill_node(self, node):
        """`kill -9` Patroni and Postgres. Stopping them first means that none outlives the others to say goodbye."""
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in run("ip", "netns", "pids", node.namespace.name).split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), number)
        self._processes[node].wait()

    async def switch_over(self):
        await self._ask_patroni(self.primary, "POST", "/switchover", json={"leader": self.primary.namespace.name})

    @contextlib.contextmanager
    def full_disk(self, node):
        """The filesystem is shrunk to what is on it."""
        for spare in (64, 256, 4096, 65536):  # it may grow between the measuring and the shrinking
            with contextlib.suppress(RuntimeError):
                run("mount", "-o", f"remount,size={shutil.disk_usage(_home(node)).used // 1024 + spare}k", _home(node))
                break
        else:
            raise RuntimeError("the disk could not be shrunk")
        try:
            yield
        finally:
            run("mount", "-o", f"remount,size={_DISK}", _home(node))

    async def until_healthy(self):
        """Both replicas follow the primary closely, and Patroni may promote one."""

        async def is_healthy():
            roles = {member["role"] for member in await self._members()}
            if "leader" not in roles or (self.synchronous and "sync_standby" not in roles):
                return False
            close = "state = 'streaming' AND pg_current_wal_lsn() - replay_lsn < 4000000"
            statement = f"SELECT 1 FROM pg_stat_replication WHERE {close} AND application_name LIKE 'postgres-%'"
            with contextlib.suppress(psycopg.Error):
                return len(await asyncio.to_thread(query, url_of(self.primary), statement)) == len(self.replicas)
            return False

        await async_until(is_healthy, "both replicas to follow the primary", timeout=_REJOIN_SECONDS, interval=0.5)

    async def _members(self):
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            cluster = yaml.safe_load(await self._ask_patroni(self.primary, "GET", "/cluster"))
            return [member for member in cluster["members"] if member.get("state") in ("running", "streaming")]
        return []

    async def _ask_patroni(self, node, method, path, **options):
        url = f"http://{node.address}:{_PATRONI_PORT}{path}"
        async with aiohttp.request(method, url, timeout=aiohttp.ClientTimeout(60), **options) as response:
            response.raise_for_status()
            return await response.text()

    def _configure_pooler(self):
        settings = (f"{name} = {value}" for name, value in (_POOLER | {"listen_addr": self.pooler.address}).items())
        target = f"{NAME} = host={self.primary.address} port={PORT} user=postgres"
        return _write(self.pooler, "pgbouncer.ini", "\n".join(["[databases]", target, "[pgbouncer]", *settings, ""]))

    def _spawn(self, host, *command):
        """Postgres and PgBouncer refuse to run as root."""
        account = (f"--setuid={self._account.pw_uid}", f"--setgid={self._account.pw_gid}")
        env = {"PATH": "/usr/bin:/bin:/usr/sbin:" + os.environ["PATH"], "HOME": str(_home(host))}
        log_path = self._logs / f"{host.namespace.name}.log"
        self._processes[host] = Process(host.command(*account, *command), log_path, cwd=_home(host), env=env)


def url_of(node, database="postgres"):
    return f"postgresql://postgres@{node.address}:{PORT}/{database}"


def _home(host):
    return SCRATCH / host.namespace.name


def _write(host, name, text):
    (path := _home(host) / name).write_text(text)
    path.chmod(0o644)
    return path
