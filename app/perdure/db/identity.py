"""Reads the facts that tell a database from a promoted replica or a restored copy of it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from perdure.db import marker
from perdure.db.location import SqliteFile

# The timeline in pg_control lags until the next checkpoint. The name of the current log file does not.
TIMELINE = "SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint"
_SYSTEM = "SELECT system_identifier FROM pg_control_system()"
_LAST_REPLAYED = "SELECT pg_last_xact_replay_timestamp()"
# A server that starts from a base backup keeps the backup's label under this name. Few roles may look at it.
_BACKUP_MADE = "SELECT modification FROM pg_stat_file('backup_label.old', true)"
_SERVER_START = "extract(epoch FROM pg_postmaster_start_time())::text"
_DATABASE = "(SELECT oid FROM pg_database WHERE datname = current_database())"
# `engines.DURABLE` raises `off` to `on`.
_IS_SYNCHRONOUS = """(current_setting('synchronous_standby_names') <> ''
    AND current_setting('synchronous_commit') NOT IN ('local', 'remote_write'))"""
_FACTS = f"""
SELECT pg_is_in_recovery() AS is_standby, {_SERVER_START} AS server_start, {_IS_SYNCHRONOUS} AS is_synchronous,
    {_DATABASE} AS database, 'perdure_epochs'::regclass::oid AS table
"""
# A standby was running when the last commit was made. A server that is made from a backup starts well after it.
_WAS_STANDBY = """
SELECT pg_postmaster_start_time() < greatest($1, (SELECT max(lease_expires_at) FROM perdure_workers)) + interval '30s'
    AND NOT EXISTS (
        SELECT FROM pg_settings WHERE name ~ '^recovery_target(_time|_lsn|_xid|_name)?$' AND setting <> ''
    )
"""


@dataclass(frozen=True)
class Server:
    identity: str
    """A dump that is restored, or a file that is copied, has another."""
    timeline: int = 0
    """A promotion and a point-in-time recovery both raise it."""
    server_start: str = ""
    is_synchronous: bool = False
    intents: int = 0
    """How many intents the SQLite file has had, as counted outside it."""

    def condition(self, epoch: int) -> str:
        """SQL that is true while these facts hold and the epoch is the latest. It is cheap enough for every BEGIN.

        Only a restart can make a primary a standby or change its timeline, so the server's start stands for both.
        """
        database, table = map(int, self.identity.split("/")[1:])
        return (
            f"{_SERVER_START} = '{self.server_start}' AND {_IS_SYNCHRONOUS} = {self.is_synchronous}"
            f" AND {_DATABASE} = {database} AND (SELECT number = {epoch} AND tableoid = {table}"
            " FROM perdure_epochs ORDER BY number DESC LIMIT 1)"
        )


async def of_postgres(driver: Any) -> Server | None:
    """Return None for a standby. The caller has begun a transaction."""
    facts = await driver.fetchrow(_FACTS)
    if facts["is_standby"]:
        return None
    system, timeline = await _if_offered(driver, _SYSTEM), await _if_offered(driver, TIMELINE)
    identity = f"{system or ''}/{facts['database']}/{facts['table']}"
    return Server(identity, timeline or 0, facts["server_start"], facts["is_synchronous"])


async def was_standby(driver: Any) -> bool:
    """Whether the new timeline comes from a promotion, and not from the recovery of a backup."""
    return bool(await driver.fetchval(_WAS_STANDBY, await _if_offered(driver, _LAST_REPLAYED)))


async def began_from_a_backup(driver: Any, since: datetime) -> bool:
    """Whether the server was started from a base backup that was made after this time, as far as the role can tell."""
    made = await _if_offered(driver, _BACKUP_MADE)
    return bool(made and made > since)


def is_not_offered(error: BaseException) -> bool:
    """A host that replicates its storage may have no write-ahead log to ask about, and any host may revoke a right."""
    return (getattr(error, "sqlstate", None) or "").startswith(("0A", "42", "55000"))


async def _if_offered(driver: Any, query: str) -> Any:
    await driver.execute("SAVEPOINT asking")
    try:
        return await driver.fetchval(query)
    except Exception as error:
        if not is_not_offered(error):
            raise
        await driver.execute("ROLLBACK TO asking")
        return None


def of_sqlite(file: SqliteFile) -> Server:
    identity, intents = marker.read(file)
    return Server(identity, intents=intents)
