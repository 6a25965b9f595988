from tests.api.access import READERS, RUNNERS, Attempt, case


@case("list_models", roles=READERS, strangers="served")
@case("get_model", roles=READERS, strangers="served")
@case("get_pipeline", roles=READERS, strangers="served")
async def _(owner):
    return Attempt(model="main")


@case("create_chat_completion", roles=RUNNERS, strangers="served", other_user="forbidden")
async def _(owner):
    return Attempt(json={"model": "main", "user": "u1", "messages": [{"role": "user", "content": "Hello"}]})


@case("stream_agentji_events", roles=READERS)
@case("cancel_agentji_run", roles=RUNNERS)
async def _(owner):
    return Attempt(run_id=(await owner.finished())["id"])
