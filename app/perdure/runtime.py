"""The one place that wires a process together. The API, the library and the commands all start here."""

import asyncio
import contextlib
import gc
import importlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Literal, Self

from perdure.catalog.service import Marketplace
from perdure.catalog.tenant_definition import with_skill_loader
from perdure.db import schema
from perdure.db.database import Database
from perdure.db.outages import despite_outage
from perdure.db.schema import open_database
from perdure.errors import ConfigError, NotFound
from perdure.features import AllFeatures, background_work
from perdure.files.content import check_modalities, check_references
from perdure.ids import new_id
from perdure.monitoring.observer import on_commit
from perdure.records import Event, Run
from perdure.requests import RunRequest
from perdure.retention.periods import operators_period
from perdure.runs import rows, subscriptions
from perdure.runs.group_commit import GroupCommit
from perdure.runs.reading import read_run
from perdure.runs.starting import SessionOfRun, Starter
from perdure.runs.submitting import FindEarlier, Submission, check_context, chosen_run_id
from perdure.runs.versions import Versions
from perdure.runs.watching import Watcher
from perdure.settings import Settings
from perdure.spec.config import Config
from perdure.steps.hooks import Services
from perdure.tenants.cache import TenantCache
from perdure.tenants.principal import Principal
from perdure.text import Json
from perdure.tools.assembly import Objects, open_catalog
from perdure.tools.catalog import Catalog, LoadedAgent, startable_agent
from perdure.webhooks import config_hooks
from perdure.worker.compatibility import lacking_for

if TYPE_CHECKING:
    from perdure.worker.worker import Worker

SERVICE_QUEUE = "default"
DEFAULT_CONCURRENCY = 100


async def migrate(settings: Settings) -> None:
    """Our tables, and LangGraph's."""
    from perdure.drivers.checkpoints import Checkpoints

    async with Database.open(settings) as database:
        await schema.upgrade(database)
        async with contextlib.aclosing(Checkpoints(database)) as checkpoints:
            await checkpoints.saver()


def spare_the_collector() -> None:
    """For a process of our own, once its imports are done. Each full collection would otherwise walk them all, and
    stall every run for a fifth of a second. A library must not do this to its host.
    """
    gc.freeze()


class Runtime:
    def __init__(self, database: Database, config: Config, catalog: Catalog, queue: str) -> None:
        self.database, self.config, self.queue = database, config, queue
        self.versions = Versions(database)
        self.tenants = TenantCache(database)
        self.catalog = with_skill_loader(catalog, self.tenants)
        self.marketplace = Marketplace(database, self.catalog, self.tenants)
        self.watcher = Watcher(database)
        writer, features = GroupCommit(database, self.watcher.hand_over), AllFeatures(database, config, self.catalog)
        self.services = Services(database, config, self.catalog, self.versions, self.tenants, writer, features)
        self._starter = Starter(database, features.definition_for, self.tenants, self.versions, writer)
        database.listeners.append(on_commit)
        self.worker: Worker | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, config: Config, settings: Settings, objects: Objects | None = None, queue: str = SERVICE_QUEUE
    ) -> AsyncIterator[Self]:
        operators_period()  # a wrong setting stops the start, not just retention
        async with open_catalog(config, objects) as catalog, open_database(settings) as database:
            runtime = cls(database, config, catalog, queue)
            try:
                # A library agent's tools are its own, so they stay out of the service's catalogue.
                if queue == SERVICE_QUEUE or catalog.marketplace is not None:
                    await runtime.marketplace.install()
                await config_hooks.register(database, config, queue)
                yield runtime
            finally:
                runtime.watcher.close()

    @contextlib.asynccontextmanager
    async def working(
        self, concurrency: int = DEFAULT_CONCURRENCY, only: tuple[str, str] | None = None
    ) -> AsyncIterator["Worker"]:
        """Run a worker in this process, and drain it when the block ends.

        With `only`, a tenant and a top-level run's id, it takes nothing but that run and its sub-agents.
        """
        # Slow imports come before the lease, and off the loop.
        await asyncio.to_thread(importlib.import_module, "perdure.worker.worker")
        for spec in (agent.definition.spec for agent in self.catalog.agents.values()):
            await self.catalog.models.warm(filter(None, (spec.model, *spec.other_models.values())), spec.model_params)
        from perdure.worker.worker import Worker

        worker = Worker(self.services, self.queue, concurrency, only)
        background = [] if only else await background_work(self.services, self.queue)
        await despite_outage(partial(worker.open, background))
        self.worker = worker
        try:
            yield worker
        finally:
            await worker.close()
            self.worker = None

    def agent(self, name: str) -> LoadedAgent:
        """One that callers may start."""
        agent = self.catalog.agents.get(name)
        if agent is None or not agent.public:
            public = [known for known, other in self.catalog.agents.items() if other.startable]
            hint = "".join(f" Did you mean '{near}'?" for near in get_close_matches(name[:200], public, n=1))
            raise NotFound(
                f"There is no agent '{name}'.{hint} The agents are: {', '.join(public)}", code="unknown_agent"
            )
        return startable_agent(self.catalog, name)

    async def submit(
        self,
        who: Principal,
        request: RunRequest,
        *,
        run_id: str | None = None,
        idempotency_key: str | None = None,
        chat: Json | None = None,
        find_earlier: FindEarlier | None = None,
    ) -> tuple[Run, bool]:
        """Return the run, and whether this call made it."""
        who.require_start(request.agent, request.metadata)
        agent = self.agent(request.agent)
        check_modalities(request.input, agent.definition.spec.accepted_inputs)
        check_context(who, request.context, agent.definition.spec)
        await check_references(self.database, who.scope, request.input)
        chosen = chosen_run_id(who, run_id, idempotency_key)
        run_id, worker = chosen or new_id("run"), self.worker
        with worker.reservation(who.tenant, run_id) if worker else contextlib.nullcontext() as worker_id:
            draft = partial(
                Submission,
                who,
                request,
                queue=self.queue,
                run_id=run_id,
                repeatable=bool(chosen),
                worker_id=worker_id,
                chat=chat or {},
                find_earlier=find_earlier,
                stream_matters=idempotency_key is not None and chat is None,
            )
            user_id = who.user_id or request.user_id or ""
            session = SessionOfRun(user_id, request.app_id or "", request.session_id, run_id)
            run, created = await self._starter.start(who.tenant, agent, session, draft)
            # With no slot kept, a run that this worker holds has come through its queue, and is already under way.
            if worker and worker_id and created and (run.worker_id, run.attempt) == (worker_id, 1):
                worker.start(run)
        return await read_run(self.database, run), created

    async def require_servable(self, who: Principal, run_id: str) -> None:
        """For continuing a run in this process: refuse before anything is decided, rather than wait in vain."""
        run = await rows.get(self.database, who.scope, run_id)
        if run.queue != self.queue:
            owner = "the service" if run.queue == SERVICE_QUEUE else f"the library agent '{run.agent}'"
            raise ConfigError(f"Run {run.id} belongs to {owner}, so it can't be continued here", code="other_queue")
        for each in (run, *await rows.descendants(self.database, run)):
            if each.status != "completed" and (lacking := await lacking_for(each, self.versions, self.catalog)):
                raise ConfigError(f"Run {each.id} needs {lacking}, which is not here", code="incompatible_deploy")

    async def wait(
        self, who: Principal, run_id: str, seconds: float | None, until: Callable[[Run], bool] = lambda run: run.settled
    ) -> Run:
        return await subscriptions.wait_for_run(self.database, self.watcher, who, run_id, seconds, until)

    def events(
        self, who: Principal, run_id: str, after: int = 0, until: Literal["ended", "settled", "caught_up"] = "ended"
    ) -> AsyncGenerator[Event]:
        return subscriptions.follow_events(self.database, self.watcher, who, run_id, after, until)
