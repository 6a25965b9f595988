"""The last release, taken from git's history, and the upgrade from it."""

import asyncio
import json
import sys

import yaml

from tests.chaos.cluster.namespaces import SCRATCH, run
from tests.chaos.experiment import PLUGINS
from tests.chaos.scenarios import RELEASED_AGENTS
from tests.support.deployment import PERDURE
from tests.support.environment import REPOSITORY
from tests.support.processes import Process

LAST_RELEASE = "3527b08"
_PREPARE = """
import asyncio, json, sys
from tests.chaos.experiment import _prepare_database
print(json.dumps(asyncio.run(_prepare_database(sys.argv[1], int(sys.argv[2])))))
"""


class LastRelease:
    def __init__(self, deployment, fleet, database, webhook):
        self._deployment, self._fleet, self._database = deployment, fleet, database
        self._tree = SCRATCH / LAST_RELEASE
        self._tree.mkdir()
        run("git", "archive", "--output", SCRATCH / "release.tar", LAST_RELEASE, cwd=REPOSITORY)
        run("tar", "--extract", "--file", SCRATCH / "release.tar", "--directory", self._tree)
        config = {"version": "1", "plugins": PLUGINS[:1], "agents": RELEASED_AGENTS, "webhooks": [webhook]}
        self._config = deployment.write("last-release.yaml", yaml.safe_dump(config, sort_keys=False))

    async def prepare_database(self, tenants):
        """With its own code, so that the schema and the keys are as it makes them. Return each tenant's keys."""
        env = {"PYTHONPATH": str(self._tree / "app")}
        command = (sys.executable, "-c", _PREPARE, self._database.url, tenants)
        return json.loads(await asyncio.to_thread(run, *command, cwd=self._tree, env=env))

    def spawn(self, member):
        """It takes no URL with several hosts, so it goes through PgBouncer."""
        env = self._fleet.environment(member) | {
            "PYTHONPATH": f"{self._tree / 'app'}:{REPOSITORY}",
            "PERDURE_DATABASE_URL": self._database.url_of_pooler,
            "CHAOS_LAST_RELEASE": "1",
            "CHAOS_NO_FENCE": "",
        }
        command = member.host.command(PERDURE, *member.arguments, "--config", self._config)
        folder = self._deployment.folder
        return Process(command, folder / f"{member.host.namespace.name}-last-release.log", cwd=folder, env=env)

    async def upgrade(self, rng):
        """The steps of CHANGELOG.md: migrate, check the unfinished runs, and replace workers before servers."""
        env = {"PERDURE_DATABASE_URL": self._database.url, "CHAOS_RELEASE": self._fleet.release}
        for command in (["migrate"], ["check", "--runs"]):
            await asyncio.to_thread(self._deployment.cli, *command, env=env)
        for member in sorted(self._fleet.members, key=lambda member: (member.serves, not member.works)):
            await self._fleet.replace(member)
            await asyncio.sleep(rng.uniform(1, 2))  # both releases work side by side
