"""Keeps a SQLite file and a Postgres dump as this version leaves them, for every later version to go on from.

    python -m tests.upgrade.make_fixtures VERSION

Run it just before each release, or with a version such as 0.2.0.dev1 to keep what unreleased code stores. It replaces
the set of that name, unless CHANGELOG.md lists the version as released.
"""

import contextlib
import gzip
import json
import re
import shutil
import socket
import sqlite3
import sys
import tempfile
from pathlib import Path

from tests.faults.forks import Fork, migrate
from tests.support.environment import PYPROJECT, REPOSITORY
from tests.support.postgres import Cluster
from tests.upgrade.belongings import stock
from tests.upgrade.parked_runs import CALLS_LEFT, FOLLOWERS, RUNS, SIGNALS_LEFT, park

FIXTURES = Path(__file__).with_name("fixtures")
SQLITE_FILES = ("perdure.db", "perdure.db.checkpoints")
VERSION = PYPROJECT["project"]["version"]


def _fill(database_url, folder, kind):
    notes = folder / f"{kind}.json"
    for step, *arguments in ((migrate,), (park,), (stock, notes)):
        if Fork(step, database_url, *arguments).wait(timeout=600) != 0:
            sys.exit(f"`{step.__name__}` failed on {kind}, and nothing was replaced")
    _keep(folder / f"{kind}.json.gz", notes.read_bytes())
    notes.unlink()


def _keep(path, content):
    for private in (socket.gethostname(), REPOSITORY, Path.home(), sys.prefix, tempfile.gettempdir()):
        if re.search(rb"(?<![\w/-])%b(?![\w-])" % re.escape(str(private).encode()), content):
            sys.exit(f"{path.name} would hold {private}")
    path.write_bytes(gzip.compress(content, mtime=0))


def _make(folder):
    with tempfile.TemporaryDirectory() as scratch:
        _fill(f"sqlite:///{scratch}/{SQLITE_FILES[0]}", folder, "sqlite")
        for file in SQLITE_FILES:
            with contextlib.closing(sqlite3.connect(f"{scratch}/{file}")) as connection:
                connection.execute("VACUUM")  # also drops what deleted rows left in free pages
            _keep(folder / f"{file}.gz", Path(scratch, file).read_bytes())
    with Cluster() as cluster:
        _fill(url := cluster.create_database(), folder, "postgres")
        dump = cluster.dump(url, "--no-owner", "--no-privileges", "--inserts")
    # Without comments, psql's own commands and settings, it loads through any driver into any version.
    _keep(folder / "postgres.sql.gz", re.sub(r"(?m)^(--|\\|SET |SELECT pg_catalog).*\n", "", dump).encode())
    results = {run_id: case.results for run_id, case in RUNS.items()} | FOLLOWERS
    expected = {"results": results, "calls_left": CALLS_LEFT, "signals_left": SIGNALS_LEFT}
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def main(version):
    if not re.fullmatch(r"\d+\.\d+\.\d+(\.dev\d+)?", version):
        sys.exit(f"{version!r} is not a version such as 0.2.0 or 0.2.0.dev1")
    if re.search(rf"^## {re.escape(version)}(\s|$)", (REPOSITORY / "CHANGELOG.md").read_text(), re.MULTILINE):
        sys.exit(f"{version} has been released, so its set is never made again")
    if version != VERSION and ".dev" not in version:
        sys.exit(f"This is version {VERSION}, so it can't make the set of {version}")
    with tempfile.TemporaryDirectory() as scratch:
        (made := Path(scratch, version)).mkdir()
        _make(made)
        shutil.rmtree(FIXTURES / version, ignore_errors=True)
        shutil.copytree(made, FIXTURES / version)
    print(
        f"Made {(FIXTURES / version).relative_to(REPOSITORY)}, with {len(RUNS) + len(FOLLOWERS)} runs on each database"
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
