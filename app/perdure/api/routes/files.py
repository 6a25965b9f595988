"""Uploads, and the files that runs write."""

from datetime import datetime
from typing import Any

from fastapi import Request, Response
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from perdure.api.body import BODY
from perdure.api.dependencies import Caller, Cursor, Limit, Running
from perdure.api.downloads import file_response
from perdure.api.errors import documented
from perdure.api.paging import page_by_name
from perdure.api.routing import api_router
from perdure.db.paging import MAX_LIMIT
from perdure.errors import InvalidRequest, TooLarge
from perdure.files import store
from perdure.files.paths import MAX_FILE_BYTES, mebibytes
from perdure.records import Page, Record
from perdure.runs import reading
from perdure.text import printable

router = api_router("files")

_FORM_BYTES = 64 * 1024
"""Room for the form around the file."""
_BYTES = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BYTES}, "required": ["file"]}
_FILE: dict[int | str, dict[str, Any]] = {
    200: {"description": "The file", "content": {"*/*": {"schema": _BYTES}}},
    206: {"description": "The part that `Range` asked for", "content": {"*/*": {"schema": _BYTES}}},
    **documented(404, 416),
}


class Upload(Record):
    path: str
    """Name it in a run's input, or fetch it at /v1/files/{path}."""
    filename: str


class RunFile(Record):
    name: str
    """Its path in the run's workspace."""
    path: str
    """Fetch it at /v1/files/{path}."""
    size: int
    media_type: str
    written_at: datetime


@router.post(
    "/files/upload",
    responses=documented(413),
    openapi_extra={"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}},
)
async def upload_file(who: Caller, runtime: Running, request: Request) -> Upload:
    """Keep a file for runs to use."""
    who.require("run")
    request.scope[BODY].limit = MAX_FILE_BYTES + _FORM_BYTES
    try:
        async with request.form(max_files=1, max_fields=20) as form:
            if not isinstance(file := form.get("file"), UploadFile):
                raise InvalidRequest("file: send it as multipart/form-data, as `curl -F file=@report.pdf` does")
            content = await file.read()
    except TooLarge:
        raise TooLarge(f"A file may hold {mebibytes(MAX_FILE_BYTES)}") from None
    except HTTPException as error:
        raise InvalidRequest(f"body: is not a form with one file: {printable(error.detail[:200])}") from None
    except (ValueError, LookupError):
        raise InvalidRequest("body: is not well-formed multipart/form-data") from None
    stored = await runtime.database.transact(store.store_upload, who.scope, file.filename, content, file.content_type)
    return Upload(**stored)


@router.get("/files/{path:path}", response_class=Response, responses=_FILE)
async def download_file(path: str, who: Caller, runtime: Running, request: Request) -> Response:
    """An upload, or a file that a run wrote, as a download."""
    who.require("read")
    return await file_response(runtime.database, who.scope, path, "attachment", request.headers)


@router.get("/media/{path:path}", response_class=Response, responses=_FILE)
async def show_file(path: str, who: Caller, runtime: Running, request: Request) -> Response:
    """The same file, to show or play. HTML, SVG and all else that could run a script come as plain text."""
    who.require("read")
    return await file_response(runtime.database, who.scope, path, "inline", request.headers)


@router.get("/runs/{run_id}/files", responses=documented(404))
async def list_run_files(
    run_id: str, who: Caller, runtime: Running, limit: Limit = MAX_LIMIT, cursor: Cursor = None
) -> Page[RunFile]:
    """What is in the workspace that the run shares with its sub-agents, by name."""
    run = await reading.get_run(runtime.database, who, run_id)
    found = await store.list_run_files(runtime.database, who.scope, run.root_id)
    return page_by_name({file["name"]: RunFile(**file) for file in found}, limit, cursor)
