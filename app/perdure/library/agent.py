"""`Agent`: an agent and its worker inside your own program."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, cast

from perdure.errors import ConfigError, InvalidRequest
from perdure.ids import checked_slug, new_id
from perdure.library import files, runs
from perdure.library.approvers import AgentApprovers, InboxOptions
from perdure.library.batches import AgentBatches, RunFilters
from perdure.library.composing import compose
from perdure.library.confirming import Confirmer, as_decision
from perdure.library.declaration import Declaration
from perdure.library.engine import Engine
from perdure.library.hosting import Hosts, background
from perdure.library.improvements import AgentImprovements
from perdure.library.listeners import Listeners
from perdure.library.memory import AgentMemory
from perdure.library.options import (
    Acting,
    AgentOptions,
    HostOptions,
    Input,
    InSession,
    OnRun,
    RunOptions,
    check_timeout,
    refuse_unknown,
)
from perdure.library.placement import Placement
from perdure.library.replays import AgentReplay
from perdure.library.rollouts import AgentRollout
from perdure.library.schedules import AgentSchedules
from perdure.library.sessions import AgentSessions
from perdure.library.settings import TenantSettings
from perdure.library.streaming import RunStream
from perdure.policy.delegation import CommentRequest, ReassignRequest
from perdure.records import Approval, ApprovalStatus, Run, Signal, Step
from perdure.requests import Decision, ForkRequest, ResumeRequest, RunRequest, SignalRequest, checked
from perdure.runs import reading
from perdure.runs.actions import RunActions, get_actions
from perdure.runs.definitions import RunDefinition, get_definition
from perdure.runs.rollback_report import RollbackReport
from perdure.runtime import Runtime
from perdure.spec.config import Config
from perdure.spec.loader import load_config
from perdure.spec.problems import suggestion
from perdure.tenants.principal import Principal
from perdure.text import Json
from perdure.tools.assembly import Objects
from perdure.worker.rollback_preview import preview_rollback

if TYPE_CHECKING:
    from perdure.library.builder import AgentBuilder

Answer = bool | Decision | Json


class Agent:
    """Opens on first use, or with `async with`. `name` and `tenant` identify it from one process to the next."""

    schedules: AgentSchedules
    batches: AgentBatches
    sessions: AgentSessions
    settings: TenantSettings
    rollout: AgentRollout
    replay: AgentReplay
    approvers: AgentApprovers
    memory: AgentMemory
    improvements: AgentImprovements

    def __init__(
        self,
        model: object = None,
        system_prompt: str = "",
        tools: Iterable[object] = (),
        approvals: Mapping[str, object] | Iterable[str] | None = None,
        *,
        name: str = "agent",
        **options: Unpack[AgentOptions],
    ) -> None:
        """`model` is a name, a function or a LangChain chat model. Other keywords are those of a config file."""
        keywords: dict[str, Any] = dict(options)
        host = {key: keywords.pop(key) for key in HostOptions.__annotations__ if key in keywords}
        keywords |= {"model": model, "system_prompt": system_prompt, "tools": tools, "approvals": approvals}
        self._set_up(name, Declaration(name, keywords), cast(HostOptions, host))

    @classmethod
    def from_config(cls, path: str | Path, agent: str | None = None, **options: Unpack[HostOptions]) -> Self:
        """One of a config file's agents, by default its first."""
        config = load_config(path)
        name = config.default_agent if agent is None else agent
        if name not in config.agents:
            raise ConfigError(f"{path}: there is no agent {name!r}{suggestion(str(name), config.agents)}")
        made = cls.__new__(cls)
        made._set_up(name, config, options)
        return made

    @staticmethod
    def builder() -> "AgentBuilder":
        from perdure.library.builder import AgentBuilder

        return AgentBuilder()

    def _set_up(self, name: str, definition: Declaration | Config, options: HostOptions) -> None:
        self._definition = definition
        self._place = Placement.of(name, options)
        self._listeners = Listeners(options.get("listeners") or ())
        self._hosts = Hosts(self._open)
        self.schedules = AgentSchedules(self._hosts.get, self._place)
        self.batches = AgentBatches(self._hosts.get, self._place)
        self.sessions = AgentSessions(self._hosts.get)
        self.settings = TenantSettings(self._hosts.get, self._place)
        self.rollout = AgentRollout(self._hosts.get, self._place)
        self.replay = AgentReplay(self._hosts.get, self._place)
        self.approvers = AgentApprovers(self._hosts.get, self._place.who)
        self.memory = AgentMemory(self._hosts.get, self._place.who)
        self.improvements = AgentImprovements(self._hosts.get, self._place.who)

    @property
    def name(self) -> str:
        return self._place.name

    @property
    def tenant(self) -> str:
        return self._place.who.tenant

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[Engine]:
        definition, place = self._definition, self._place
        config, objects = compose(definition) if isinstance(definition, Declaration) else (definition, Objects())
        opening = Runtime.open(
            config, place.settings, replace(objects, marketplace=place.marketplace), queue=place.queue
        )
        async with Engine.open(opening, self.tenant, place.concurrency, self._listeners) as engine:
            with background.closing_at_exit(self.close):
                yield engine

    async def _working(self) -> Engine:
        engine = await self._hosts.get()
        await engine.work()
        return engine

    async def close(self) -> None:
        """Let steps in flight finish, and disconnect. Unfinished runs go on when the agent is next opened."""
        await self._hosts.close()

    async def __aenter__(self) -> Self:
        self._hosts.enter()
        try:
            await self._working()
        except BaseException:
            await self._hosts.leave()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._hosts.leave()

    def __enter__(self) -> Self:
        return background.call(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        background.call(self.__aexit__())

    async def run(self, input: Input, *, timeout: float | None = None, **options: Unpack[RunOptions]) -> Run:
        """Returns once the run has ended or needs a person, or else, as it then is, after `timeout` seconds."""
        who, request, run_id = self._request(input, options)
        check_timeout(timeout)
        engine = await self._working()
        with engine.runtime.watcher.watch(self.tenant, run_id) as watch:
            run = await engine.submit(who, request, run_id, timeout)

            async def settled() -> Run:
                if run.status == "queued" and request.session_id:
                    await engine.wait_for_turn(run)
                    return await engine.settled(run.id)
                return await engine.settled_after(watch, run)

            return await self._settle(engine, run.id, settled, timeout)

    async def start(self, input: Input, **options: Unpack[RunOptions]) -> Run:
        """Returns once the run is stored. It goes on while the agent is open, here or in another process."""
        who, request, run_id = self._request(input, options)
        return await (await self._working()).submit(who, request, run_id)

    def stream(self, input: Input, *, timeout: float | None = None, **options: Unpack[RunOptions]) -> RunStream:
        """Like `run`, but gives the events as they come, the model's text included. It starts when iterated."""
        who, request, run_id = self._request(input, {"stream": True, **options})
        check_timeout(timeout)

        async def begin() -> tuple[Engine, Confirmer, Run]:
            engine = await self._working()
            return engine, self._confirmer(engine), await engine.submit(who, request, run_id, timeout)

        return RunStream(begin, 0, timeout)

    def follow(self, run_id: str, *, after: int = 0, timeout: float | None = None) -> RunStream:
        """Like `stream`, for a run that exists: its events from the start, or after the one with this id."""
        check_timeout(timeout)
        if type(after) is not int or after < 0:
            raise InvalidRequest("after: must be an event's id, or 0")

        async def begin() -> tuple[Engine, Confirmer, Run]:
            engine = await self._hosts.get()
            return engine, self._confirmer(engine), await runs.join(engine, run_id)

        return RunStream(begin, after, timeout)

    async def wait(self, run_id: str, *, timeout: float | None = None) -> Run:
        """Like `run`, for a run that exists. Unlike `resume`, it rejects nothing and restarts nothing."""
        check_timeout(timeout)
        engine = await self._hosts.get()
        run = await runs.join(engine, run_id)

        async def settled() -> Run:
            await engine.wait_for_turn(run)
            return await engine.settled(run.id)

        return await self._settle(engine, run.id, settled, timeout)

    async def resume(
        self,
        run_id: str | None = None,
        decisions: Mapping[str, Answer] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OnRun],
    ) -> Run:
        """Decide a parked run's approvals, or continue a failed or cancelled run. Those left out stay pending."""
        refuse_unknown(options, OnRun.__annotations__)
        check_timeout(timeout)
        who = self._place.acting(options)
        request = checked(ResumeRequest, decisions={} if decisions is None else decisions)
        engine = await self._hosts.get()
        resumed = await runs.resume(engine, who, run_id, options, request.decisions)
        return await self._settle(engine, resumed, lambda: engine.settled(resumed), timeout)

    async def retry(self, run_id: str, *, timeout: float | None = None, **options: Unpack[Acting]) -> Run:
        """Continue a failed or cancelled run, and return as `run` would. Any other run is returned as it is."""
        refuse_unknown(options, Acting.__annotations__)
        check_timeout(timeout)
        before = await self.get(run_id)
        await runs.retry(await self._hosts.get(), self._place.acting(options), run_id)
        return await self.wait(run_id, timeout=timeout) if before.status in ("failed", "cancelled") else before

    async def cancel(self, run_id: str | None = None, **options: Unpack[OnRun]) -> Run:
        """Stop the run and its sub-agents, in whichever process. A run that has ended stays as it is."""
        refuse_unknown(options, OnRun.__annotations__)
        who = self._place.acting(options)
        return await runs.cancel(await self._hosts.get(), who, run_id, options)

    async def fork(
        self,
        run_id: str,
        *,
        from_step: int | None = None,
        result: Any = ...,
        definition: Literal["pinned", "current"] = "pinned",
        timeout: float | None = None,
        **options: Unpack[Acting],
    ) -> Run:
        """Start a new run from the steps of one that has ended, and return it as `run` would."""
        refuse_unknown(options, Acting.__annotations__)
        check_timeout(timeout)
        given = {} if result is ... else {"result": result}
        request = checked(ForkRequest, from_step=from_step, definition=definition, **given)
        fork_id = await runs.fork(await self._hosts.get(), self._place.acting(options), run_id, request)
        return await self.wait(fork_id, timeout=timeout)

    async def rollback(self, run_id: str, *, timeout: float | None = None, **options: Unpack[Acting]) -> Run:
        """Undo the writes of a run that has ended. Return the rollback's own run, as `run` would."""
        refuse_unknown(options, Acting.__annotations__)
        check_timeout(timeout)
        rollback_id = await runs.roll_back(await self._hosts.get(), self._place.acting(options), run_id)
        return await self.wait(rollback_id, timeout=timeout)

    async def preview_rollback(self, run_id: str) -> RollbackReport:
        """List the writes that `rollback` would undo, and those that it would not. Nothing runs."""
        engine = await self._hosts.get()
        return await preview_rollback(engine.runtime.services, engine.reader, (await engine.own(run_id)).id)

    async def actions(self, run_id: str, *, from_step: int | None = None, **options: Unpack[Acting]) -> RunActions:
        """Say whether the run can be cancelled, retried, forked or rolled back now, and why not."""
        refuse_unknown(options, Acting.__annotations__)
        engine = await self._hosts.get()
        return await get_actions(engine.database, self._place.acting(options), (await engine.own(run_id)).id, from_step)

    async def decide(self, approval_id: str, decision: Answer, **options: Unpack[Acting]) -> Approval:
        """Cast one vote, and leave the run's other approvals alone. It does not wait for the run."""
        refuse_unknown(options, Acting.__annotations__)
        who, vote = self._place.acting(options), as_decision(decision)
        return await runs.decide(await self._hosts.get(), who, approval_id, vote)

    async def reassign(
        self, approval_id: str, to: str, reason: str | None = None, **options: Unpack[Acting]
    ) -> Approval:
        """`to` may then vote in place of whoever acts here, who no longer may."""
        refuse_unknown(options, Acting.__annotations__)
        who, request = self._place.acting(options), checked(ReassignRequest, to=to, reason=reason)
        return await runs.reassign(await self._hosts.get(), who, approval_id, request)

    async def comment(self, approval_id: str, text: str, **options: Unpack[Acting]) -> Approval:
        """For the other approvers. The model does not see it."""
        refuse_unknown(options, Acting.__annotations__)
        who, request = self._place.acting(options), checked(CommentRequest, text=text)
        return await runs.comment(await self._hosts.get(), who, approval_id, request)

    async def signal(
        self,
        run_id: str,
        name: str,
        payload: Any = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[Acting],
    ) -> Signal:
        """It is kept until the run waits for it. This does not wait for the run."""
        refuse_unknown(options, Acting.__annotations__)
        who, request = self._place.acting(options), checked(SignalRequest, name=name, payload=payload)
        return await runs.signal(await self._hosts.get(), who, run_id, request, idempotency_key)

    async def get(self, run_id: str | None = None, **session: Unpack[InSession]) -> Run:
        refuse_unknown(session, InSession.__annotations__)
        return await runs.get(await self._hosts.get(), run_id, session)

    async def runs(self, *, limit: int = 50, **filters: Unpack[RunFilters]) -> list[Run]:
        """This agent's runs that match every filter, newest first."""
        refuse_unknown(filters, RunFilters.__annotations__)
        return await runs.search(await self._hosts.get(), filters, limit)

    async def steps(self, run_id: str) -> list[Step]:
        return await runs.steps(await self._hosts.get(), run_id)

    async def definition(self, run_id: str) -> RunDefinition:
        """What the run is pinned to, with the tenant's instructions as they were when it began."""
        engine = await self._hosts.get()
        return await get_definition(engine.database, engine.reader, (await engine.own(run_id)).id)

    async def approvals(
        self, status: ApprovalStatus | None = "pending", *, limit: int = 1000, **options: Unpack[InboxOptions]
    ) -> list[Approval]:
        """Of this agent's runs and their sub-agents, newest first. `mine` is about `by`, with its `roles`."""
        refuse_unknown(options, InboxOptions.__annotations__)
        filters = {name: value for name, value in options.items() if name not in Acting.__annotations__}
        return await runs.approvals(await self._hosts.get(), self._place.acting(options), status, limit, filters)

    async def upload(self, file: str | Path | bytes, filename: str | None = None, *, user_id: str | None = None) -> str:
        """Store a file, given by its path or as bytes. Returns the path by which a run's input can name it."""
        return await files.upload(await self._hosts.get(), file, filename, user_id)

    async def files(self, run_id: str) -> list[str]:
        """The names of the files that the run and its sub-agents wrote."""
        return await files.names(await self._hosts.get(), run_id)

    async def read_file(self, run_id: str, name: str) -> bytes:
        return await files.read(await self._hosts.get(), run_id, name)

    def run_sync(self, input: Input, *, timeout: float | None = None, **options: Unpack[RunOptions]) -> Run:
        return background.call(self.run(input, timeout=timeout, **options))

    def resume_sync(
        self,
        run_id: str | None = None,
        decisions: Mapping[str, Answer] | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[OnRun],
    ) -> Run:
        return background.call(self.resume(run_id, decisions, timeout=timeout, **options))

    def cancel_sync(self, run_id: str | None = None, **options: Unpack[OnRun]) -> Run:
        return background.call(self.cancel(run_id, **options))

    def fork_sync(
        self,
        run_id: str,
        *,
        from_step: int | None = None,
        result: Any = ...,
        definition: Literal["pinned", "current"] = "pinned",
        timeout: float | None = None,
        **options: Unpack[Acting],
    ) -> Run:
        return background.call(
            self.fork(run_id, from_step=from_step, result=result, definition=definition, timeout=timeout, **options)
        )

    def rollback_sync(self, run_id: str, *, timeout: float | None = None, **options: Unpack[Acting]) -> Run:
        return background.call(self.rollback(run_id, timeout=timeout, **options))

    def close_sync(self) -> None:
        background.call(self.close())

    def _request(self, input: Input, options: Mapping[str, Any]) -> tuple[Principal, RunRequest, str]:
        refuse_unknown(options, RunOptions.__annotations__)
        fields = {key: value for key, value in options.items() if value is not None and key in RunRequest.model_fields}
        run_id = new_id("run") if options.get("run_id") is None else checked_slug(str(options["run_id"]), "The run id")
        return self._place.acting(options), checked(RunRequest, agent=self.name, input=input, **fields), run_id

    def _confirmer(self, engine: Engine) -> Confirmer:
        return Confirmer(engine, self._place.confirm_fn, self._place.who)

    async def _settle(
        self, engine: Engine, run_id: str, settled: Callable[[], Awaitable[Run]], timeout: float | None
    ) -> Run:
        try:
            async with asyncio.timeout(timeout):
                run = await settled()
                return await self._confirmer(engine).settle(run) if run.approvals else run
        except TimeoutError:
            return await reading.get_run(engine.database, engine.reader, run_id)
