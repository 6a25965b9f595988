"""OpenAI's chat protocol. A model is an agent, and a completion is a run."""

from typing import Annotated, Any, Literal

from fastapi import Header, Request, Response
from pydantic import BeforeValidator

from perdure.api.admission import ARRIVED_AT
from perdure.api.chat import replies, retries
from perdure.api.chat.answer import Answer
from perdure.api.chat.asking import ChatRequest, refuse_unsupported
from perdure.api.chat.default_agent import default_agent
from perdure.api.chat.failures import RUN_HEADERS, ChatError, openai_router
from perdure.api.chat.history import conversation_of
from perdure.api.dependencies import Caller, Following, Running
from perdure.api.errors import documented, refuse_if_stopping
from perdure.api.routes.runs import IdempotencyKey
from perdure.api.streams import EVENT_SCHEMA, EventStream
from perdure.chat.transcript import is_checked
from perdure.errors import NotFound
from perdure.ids import Label
from perdure.records import Record
from perdure.requests import RunRequest, checked
from perdure.runtime import Runtime
from perdure.spec.definition import Definition
from perdure.tenants.principal import Principal
from perdure.text import Json, printable

router = openai_router()

_SessionId = Annotated[Label | None, BeforeValidator(lambda given: given or None)]
"""A page that has no session yet sends the header empty."""
SessionId = Annotated[
    _SessionId, Header(alias="X-Session-Id", description="Keep the conversation on the server, under this id.")
]
AgentjiSessionId = Annotated[_SessionId, Header(alias="X-Agentji-Session-Id", description="The same as X-Session-Id.")]

_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "model": replies.ChatCompletion,
        "description": "The answer, or what the run waits for. With `stream`, chunks that end in `data: [DONE]`.",
        "content": {"text/event-stream": {"schema": EVENT_SCHEMA}},
        "headers": {"X-Run-Id": {"schema": {"type": "string"}}},
    },
    424: {"model": ChatError, "description": "The run failed or was cancelled. It may have acted, so don't resend"},
    **documented(409, 413),
}


class ChatModel(Record):
    id: str
    """An agent's name."""
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "perdure"


class ChatModels(Record):
    object: Literal["list"] = "list"
    data: list[ChatModel]


@router.get("/models")
async def list_models(who: Caller, runtime: Running) -> ChatModels:
    """The agents that a chat can name as its `model`."""
    who.require("read")
    names = [name for name, agent in runtime.catalog.agents.items() if agent.startable and who.may_start(name)]
    return ChatModels(data=[ChatModel(id=name) for name in names])


@router.get("/models/{model:path}")
async def get_model(model: str, who: Caller, runtime: Running) -> ChatModel:
    """One agent, as a model."""
    who.require("read")
    return ChatModel(id=_definition(runtime, model).name)


@router.post("/chat/completions", responses=_RESPONSES)
async def create_chat_completion(
    body: ChatRequest,
    who: Caller,
    runtime: Running,
    followers: Following,
    request: Request,
    session_id: SessionId = None,
    agentji_session_id: AgentjiSessionId = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Start a run, and answer when it has ended or parked. The run goes on if the connection is lost."""
    who.require("run")
    # agentji takes no notice of `model`, so its pages may send anything there.
    is_placeholder = (agentji_session_id or body.model == "agentji") and body.model not in runtime.catalog.agents
    named = body.agent or (None if is_placeholder else body.model)
    definition = _definition(runtime, named or default_agent(request.app, runtime))
    spec = definition.spec
    refuse_unsupported(body, spec)
    asked, chat = _run_of(body, who, definition, runtime, session_id or agentji_session_id)

    # Whatever would refuse to wait for the run refuses before there is one.
    refuse_if_stopping(runtime, "send the request to another")
    with followers.admit(who, request.scope):
        whole = asked.model_dump(mode="json") | chat
        this_try = retries.numbered_try(runtime.database, who, whole, request.headers, request.scope[ARRIVED_AT])
        if this_try and not idempotency_key:
            run, created = await runtime.submit(
                who, asked, run_id=this_try.new_run_id(), chat=chat, find_earlier=this_try.run_of_other_try
            )
        else:
            run, created = await runtime.submit(who, asked, idempotency_key=idempotency_key, chat=chat)
    headers = {"X-Run-Id": run.id, "X-Agentji-Run-Id": run.id} | ({} if created else {"Idempotent-Replayed": "true"})
    request.scope[RUN_HEADERS] = headers

    is_live = asked.stream and created
    answer = Answer(runtime, who, run, is_checked=is_checked(spec), is_live=is_live, as_json=body.wants_json)
    if asked.stream:
        chunks = replies.chunks(answer, with_usage=bool(body.stream_options and body.stream_options.include_usage))
        return EventStream(followers, who, chunks, headers=headers, last_words=replies.last_words)
    text = await followers.long_poll(who, request, answer.whole())
    return Response(replies.completion(answer, text).model_dump_json(), 200, headers, "application/json")


def _definition(runtime: Runtime, name: str) -> Definition:
    try:
        return runtime.agent(printable(name[:200])).definition
    except NotFound as error:
        raise NotFound(error.message, code="model_not_found") from None


def _run_of(
    body: ChatRequest, who: Principal, definition: Definition, runtime: Runtime, session_id: str | None
) -> tuple[RunRequest, Json]:
    studio = runtime.config.studio
    max_turns = studio.max_turns if (studio.stateful if body.stateful is None else body.stateful) else 0
    conversation = conversation_of(body.messages, definition.spec.accepted_inputs, max_turns)
    asked = checked(
        RunRequest,
        agent=definition.name,
        input=conversation.input,
        user_id=body.user_id(who.user_id),
        session_id=session_id,
        metadata=body.metadata or {},
        stream=bool(body.stream),
        improve=body.improve,
    )
    chat: Json = {"history": conversation.history} if conversation.history else {}
    if session_id:
        chat["max_turns"] = 0 if conversation.has_own_turns else max_turns
    return asked, chat
