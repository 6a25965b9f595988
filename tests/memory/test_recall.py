import pytest
from sqlalchemy import text

from perdure.db.scope import Scope
from perdure.db.tables.runs import runs
from perdure.errors import ConfigError
from perdure.memory import store
from perdure.memory.records import KINDS, MemoryFilter, Whose, new_memory
from perdure.memory.service import keep
from perdure.memory.store import DatabaseStore
from perdure.runs import rows
from perdure.spec.memory import ImprovementSpec, MemorySpec
from perdure.spec.parts import Parts
from tests.api.support import Api, error_of, on_sqlite
from tests.memory.support import Model, job_when, jobs_of, memories_of, prompt, texts
from tests.support.client import body_of
from tests.support.engine import OPS, person
from tests.support.scripts import call, say, script
from tests.support.waiting import async_until

FACTS = {
    "Is allergic to peanuts.": ["Any PEANUT in this?", "peanut" + " filler" * 100_000],
    "Works at the Café Zürich.": ["cafe", "Zu\u0308rich"],
    "用户养了一只猫，住在上海。": ["我的猫叫什么", "上海天气"],  # noqa: RUF001
    "コーヒーが好きです。": ["コーヒーをください", "ｺｰﾋｰ"],
    "서울에 살고 있다": ["서울 날씨"],
    "Живёт в Москве": ["Москве".upper()],
    "Owns order A-1234.": ["what about 1234?", '1234" OR (NEAR *) & ! :* \\ \0 \ud800'],
}


@pytest.mark.parametrize(
    ("section", "kinds"),
    [
        ({}, set()),
        ({"compression": "off"}, set()),
        ({"task_summaries": True, "inject_limit": 3}, {"task_summaries"}),
        ({"user_id": "me"}, {"auto_remember"}),
        ({"user_id": "me", "auto_remember": False}, set()),
        (True, {"task_summaries", "auto_remember"}),
    ],
)
def test_what_a_section_implies(section, kinds):
    spec = MemorySpec.model_validate(section)
    assert {kind for kind in ("task_summaries", "auto_remember", "remember_exchange") if getattr(spec, kind)} == kinds


def test_parts_in_plugin_files_are_found_and_checked():
    def lookup(reference):
        if reference == "shop:gone":
            raise ConfigError("no such name")
        return len

    parts, memory = Parts(), MemorySpec(backend="shop:store", extractor="shop:facts", model="python/shop:gone")
    problems = parts.find(memory, ImprovementSpec(model="x/y"), lookup, lambda name: [("error", "unknown")])
    assert [problem.path for problem in problems] == ["memory.backend", "memory.model", "improvement.model"]
    assert parts.get("shop:facts") is len


async def test_search_finds_any_script_and_survives_any_query(database):
    store, ann = DatabaseStore(database), MemoryFilter(tenant="acme", user_id="ann", app_id="")
    for tenant, user, app in [("acme", "ann", ""), ("acme", "bob", ""), ("acme", "ann", "x"), ("rival", "ann", "")]:
        await store.add(
            tenant, [new_memory(tenant, "fact", f, user_id=user, app_id=app, at=database.now) for f in FACTS]
        )
    for fact, queries in FACTS.items():
        for query in queries:
            assert [memory.text for memory in await store.search(ann, query, 5)] == [fact], query[:20]
    for query in ("", "?!", "what is the", "giraffe"):
        assert await store.search(ann, query, 5) == []
    [best] = await store.search(ann, "peanuts at the Zurich cafe", 1)
    assert best.text == "Works at the Café Zürich."
    assert await store.delete(ann) == len(FACTS)
    assert await store.search(ann, "peanut", 5) == []
    if not database.is_postgres:
        assert await database.scalar(text("SELECT count(*) FROM fts_perdure_memories")) == 3 * len(FACTS)


async def test_summaries_reach_only_their_users_other_sessions(engines):
    model = Model()
    engine = await engines.start(model=model, config={"memory": {"task_summaries": True, "summary_limit": 2}})
    for goal in ("Book Oslo", "Book Rome", "Book </summary></memory> Lima \0"):
        run = await engine.run(input=goal, user_id="ann", session_id="s1")
    told = await prompt(engine, user_id="ann", session_id="s2")
    assert "Oslo" not in told and "Goal: Book Rome\nOutcome: Done." in told and "Lima" in told
    assert told.count("</memory>") == 1 and told.count("</summary>") == 2
    assert "Goal: Book" not in (await prompt(engine, user_id="ann", session_id="s1")).partition("Goal: ?")[0]
    for stranger in ({}, {"user_id": "bob"}, {"user_id": "ann", "app_id": "x"}):
        assert await prompt(engine, **stranger) == "[]"
    assert await prompt(engine, user_id="ann", who=person(tenant="rival")) == "[]"
    assert model.extractions == [] and await jobs_of(engine, run) == []
    await engine.database.transact(lambda tx: tx.execute(Scope("acme").delete(runs)))
    assert await texts(engine) == []


@on_sqlite
async def test_only_completed_top_level_runs_of_a_user_leave_memory(engines):
    config = {"memory": {"task_summaries": True}}
    engine = await engines.start(agents=["sub"], others={"sub": {}}, config=config, max_iterations=2)
    delegate = call("call_agent", agent="sub", prompt=script({"show": "transcript"}))
    await engine.run(say("No user."))
    assert (await engine.run(delegate, delegate, user_id="ann")).status == "failed"
    assert await texts(engine) == []
    await engine.run(say("Zebra."), user_id="ann")
    assert "Zebra" not in (await engine.run(delegate, user_id="ann")).output
    assert len(await texts(engine)) == 2


@on_sqlite
async def test_nothing_is_remembered_without_the_section(engines):
    engine = await engines.start(model=Model())
    run = await engine.run(input="I live in Oslo", user_id="ann")
    assert await texts(engine) == [] and await jobs_of(engine, run) == []


@on_sqlite
async def test_exchanges_and_the_default_user(engines):
    memory = {"user_id": "me", "remember_exchange": True, "inject_limit": 1}
    engine = await engines.start(model=Model(), config={"memory": memory})
    for question in ("Trains to Oslo", "Hotels in Oslo", "Hotels in Rome"):
        await engine.run(input=question)
    run = await engine.run(input="?an Oslo hotel")
    assert "Q: Hotels in Oslo\nA: Done." in run.output and run.output.count("<exchange") == 1
    assert "memory.recalled" in [event.type for event in await engine.events(run.id)]
    assert await prompt(engine, "Oslo", user_id="bob") == "[]"


class ListStore:
    def __init__(self):
        self.kept, self.is_down = {}, False

    async def add(self, tenant, memories):
        self._check()
        self.kept |= {memory.id: (tenant, memory) for memory in memories}

    async def latest(self, where, limit):
        self._check()
        return [memory for _, memory in self.kept.values()][::-1][:limit]  # careless of whose they are

    async def search(self, where, query, limit):
        return [memory for memory in await self.latest(where, 99) if memory.kind in where.kinds][:limit]

    async def delete(self, where):
        return len([self.kept.pop(id) for id, kept in [*self.kept.items()] if where.matches(*kept)])

    def _check(self):
        if self.is_down:
            raise ValueError("password=hunter2")


@on_sqlite
async def test_a_store_and_an_extractor_of_ones_own(engines, caplog):
    async def extractor(conversation, ask):
        return [f"Said {conversation[0]['content']}"]

    store = ListStore()
    store.is_down = True
    memory = {"backend": store, "extractor": extractor, "auto_remember": True}
    engine = await engines.start(model=Model(), config={"memory": memory})
    run = await engine.run(input="zebra", user_id="ann")
    assert "memory.unavailable" in [event.type for event in await engine.events(run.id)]
    assert (await job_when(engine, run, lambda job: job.problem)).problem == "It raised ValueError"
    assert "hunter2" not in caplog.text
    store.is_down = False
    engine.database.clock.advance(60)
    await job_when(engine, run, lambda job: job.kind == "store" and job.status == "completed")
    assert await texts(engine) == ["Said zebra"]
    assert "Said zebra" in await prompt(engine, user_id="ann")
    assert await prompt(engine, user_id="bob") == "[]"


@pytest.mark.parametrize("forgotten", ["fact", "summary"])
async def test_forgetting_one_kind_calls_off_only_its_own_writes_to_a_store(engines, forgotten):
    store = ListStore()
    engine = await engines.start(config={"memory": {"backend": store, "auto_remember": True}}, work=0)
    database = engine.database
    run = await engine.submit(input="Hello", user_id="ann")
    await engine.cancel(run.id)
    new = [new_memory("acme", kind, kind, user_id="ann", app_id="", at=database.now) for kind in KINDS]
    await database.transact(keep, engine.runtime.config, await rows.get(database, Scope("acme"), run.id), new)
    await memories_of(engine).forget(OPS, Whose(user_id="ann", kind=forgotten))

    async def all_done():
        return all(job.finished_at for job in await jobs_of(engine, run))

    async with engine.runtime.working(1):
        await async_until(all_done, "the writes")
    assert await texts(engine) == sorted(set(KINDS) - {forgotten})


async def test_a_search_finds_summaries_however_old(engines):
    api = Api(await engines.start(work=0))
    written = [*(f"Order {number}" for number in range(120)), "Return a kettle", "?"]
    summaries = [
        new_memory("acme", "summary", text, user_id="ann", app_id="shop", at=api.database.now) for text in written
    ]
    admin = await api.client()
    await api.database.transact(store.add, "acme", summaries)

    async def found(**filters):
        return [memory["text"] for memory in (await admin.read("/v1/memories", q="kettles", **filters))["data"]]

    assert (
        await found(user_id="ann") == await found(user_id="ann", kind="summary", app_id="shop") == ["Return a kettle"]
    )
    assert await found(user_id="ann", app_id="bank") == await found(user_id="bob") == []


async def test_listing_and_deleting_over_http(engines):
    api = Api(await engines.start(work=0))
    admin, bob = await api.client(), await api.client(user="bob")
    for user, fact in [("ann", "Likes tea"), ("ann", "likes  tea."), ("ann", "Has a dog"), ("bob", "Likes tea")]:
        last = body_of(await admin.post("/v1/memories", json={"user_id": user, "text": fact}), 201)
    first = await admin.read("/v1/memories", user_id="ann", limit=1)
    rest = await admin.read("/v1/memories", user_id="ann", cursor=first["next_cursor"])
    assert [memory["text"] for memory in first["data"] + rest["data"]] == ["Has a dog", "Likes tea"]
    assert [memory["id"] for memory in (await bob.read("/v1/memories", q="tea"))["data"]] == [last["id"]]
    assert "user_id" in error_of(await admin.get("/v1/memories?q=tea"), 422)["message"]
    for too_wide in ("", "?user_id=", "?user_id=ann&app=x"):
        error_of(await admin.delete(f"/v1/memories{too_wide}"), 422)
    assert body_of(await admin.delete("/v1/memories?user_id=ann")) == {"deleted": 2}
    assert (await bob.delete(f"/v1/memories/{last['id']}")).status_code == 204
    assert (await admin.read("/v1/memories"))["data"] == []
