"""What is remembered of users."""

from typing import Annotated

from fastapi import Query, Response

from perdure.api.dependencies import Caller, Cursor, Limit, Running
from perdure.api.errors import documented
from perdure.api.routing import api_router
from perdure.db.paging import DEFAULT_LIMIT
from perdure.memory.records import FactRequest, Forgotten, Memory, MemoryKind, Whose
from perdure.memory.service import Memories
from perdure.records import Page

router = api_router("memory")


@router.get("/memories")
async def list_memories(
    who: Caller,
    runtime: Running,
    user_id: str | None = None,
    app_id: str | None = None,
    kind: MemoryKind | None = None,
    q: Annotated[str | None, Query(description="Find one user's memories that have any of these words.")] = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[Memory]:
    """Newest first, or with `q` the most relevant first."""
    return await Memories(runtime.database, runtime.config).list(who, user_id, app_id, kind, q, limit, cursor)


@router.post("/memories", status_code=201, responses=documented(413))
async def add_memory(body: FactRequest, who: Caller, runtime: Running) -> Memory:
    """Add a fact. Sending the same again is harmless."""
    return await Memories(runtime.database, runtime.config).add(who, body)


@router.delete("/memories")
async def forget_memories(whose: Annotated[Whose, Query()], who: Caller, runtime: Running) -> Forgotten:
    """Delete one user's memory, with the facts that are yet to be extracted. Their runs stay."""
    return await Memories(runtime.database, runtime.config).forget(who, whose)


@router.delete("/memories/{memory_id}", status_code=204, response_class=Response, responses=documented(404))
async def delete_memory(memory_id: str, who: Caller, runtime: Running) -> None:
    """A fact takes along the summaries and exchanges that may repeat it. Runs that recalled it keep their copy."""
    await Memories(runtime.database, runtime.config).delete(who, memory_id)
