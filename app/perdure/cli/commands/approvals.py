"""`perdure approvals`. These need the database and no config: they record a decision, and a worker acts on it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from perdure.cli import terminal
from perdure.cli.app import add_group
from perdure.cli.caller import Caller, CallerById
from perdure.cli.command import command
from perdure.cli.listing import Listing, fields
from perdure.cli.options import OfAgent, OfRun
from perdure.errors import InvalidRequest
from perdure.text import Json

if TYPE_CHECKING:
    from perdure.records import Approval

Status = Literal["pending", "approved", "rejected", "expired", "cancelled", "all"]
Kind = Literal["tool_call", "unknown_outcome", "changed_tool", "repeated_write", "input"]
ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="The approval's id.")]
Remark = Annotated[str | None, typer.Option("--message", "-m", metavar="TEXT", help="Kept with your vote.")]
Seen = Annotated[
    str | None,
    typer.Option(metavar="JSON", help="The arguments that you saw. Needed once the call has been edited."),
]
Contains = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only those with these words or parts of words, in any case.")
]


def register(app: typer.Typer) -> None:
    summary = "See and decide what runs are waiting for."
    add_group(
        app, "approvals", summary, ("list", list_approvals), show, approve, reject, edit, respond, reassign, comment
    )


@command
async def list_approvals(
    status: Annotated[Status, typer.Option(case_sensitive=False, help="Only those in this state.")] = "pending",
    run: OfRun = None,
    search: Annotated[
        str | None, typer.Option("--search", "-q", metavar="WORDS", help="Only those with all of these words.")
    ] = None,
    contains: Contains = None,
    agent: OfAgent = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only calls of this tool.")] = None,
    kind: Annotated[Kind | None, typer.Option(case_sensitive=False, help="Only questions of this kind.")] = None,
    mine: Annotated[bool, typer.Option("--mine", help="Only those that you can approve now.")] = False,
    order: Annotated[Literal["newest", "oldest"], typer.Option(case_sensitive=False, help="Which first.")] = "newest",
    *,
    listing: Listing,
) -> None:
    """List and search approvals."""
    from perdure.runs import reading

    only, what = (None, "approvals") if status == "all" else (status, f"{status} approvals")
    columns = fields("id", outcome="outcome.label", asked="created_at", tool="tool")
    columns["call"] = lambda approval: terminal.one_line(approval.summary or approval.arguments, 60)
    async with listing.connected(("run", run) if run else None) as (database, who):
        filters = {"q": search, "agent": agent, "tool": tool, "kind": kind, "mine": mine, "order": order}
        filters["contains"] = contains
        page = await reading.list_approvals(database, who, only, run, listing.limit, listing.cursor, **filters)
        if listing.as_json:
            terminal.show_json(page)
            return
        await listing.show(database, who, page, what, columns)
    if page.next_cursor:
        terminal.note(f"{'' if page.total_is_exact else 'More than '}{page.total:,} match in all.")


@command
async def show(approval_id: ApprovalId, *, caller: CallerById) -> None:
    """Show an approval, with its arguments whole."""
    from perdure.cli import views
    from perdure.runs.reading import get_approval

    async with caller.connected(("approval", approval_id)) as (database, who):
        approval = await get_approval(database, who, approval_id)
    if caller.as_json:
        terminal.show_json(approval)
    else:
        views.show_approval(approval)
        views.show_commands(approval)


@command
async def approve(approval_id: ApprovalId, seen: Seen = None, message: Remark = None, *, caller: CallerById) -> None:
    """Let the call run."""
    await _vote(approval_id, caller, lambda _: {"decision": "approve", "message": message}, seen)


@command
async def reject(
    approval_id: ApprovalId,
    message: Annotated[str | None, typer.Option("--message", "-m", metavar="TEXT", help="The model is told.")] = None,
    *,
    caller: CallerById,
) -> None:
    """Refuse the call. The run goes on without it."""
    await _vote(approval_id, caller, lambda _: {"decision": "reject", "message": message})


@command
async def edit(
    approval_id: ApprovalId,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change one argument. Repeatable.")
    ] = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="All the arguments, as an object; - reads standard input.")
    ] = None,
    seen: Seen = None,
    message: Remark = None,
    *,
    caller: CallerById,
) -> None:
    """Let the call run, with other arguments."""
    from perdure.cli import inputs
    from perdure.requests import MAX_MESSAGE_CHARS

    if (arguments is None) == (not changes):
        raise InvalidRequest("Give either --set NAME=VALUE or --arguments JSON")
    if malformed := [change for change in changes or () if "=" not in change]:
        raise InvalidRequest(f"--set: '{terminal.one_line(malformed[0], 60)}' is not NAME=VALUE")
    pairs = [change.split("=", 1) for change in changes or ()]
    whole = None if arguments is None else inputs.json_of(arguments, "--arguments", MAX_MESSAGE_CHARS)

    def edited(approval: "Approval") -> Json:
        changed = {name: inputs.argument(approval, name, typed) for name, typed in pairs}
        return {"decision": "edit", "arguments": approval.arguments | changed if changed else whole, "message": message}

    await _vote(approval_id, caller, edited, seen)


@command
async def respond(
    approval_id: ApprovalId,
    message: Annotated[
        str | None, typer.Option("--message", "-m", metavar="TEXT", help="The result; - reads standard input.")
    ] = None,
    value: Annotated[str | None, typer.Option(metavar="JSON", help="The result, if it is not text.")] = None,
    *,
    caller: CallerById,
) -> None:
    """Give the call's result yourself. Nothing runs."""
    from perdure.cli import inputs
    from perdure.requests import MAX_MESSAGE_CHARS

    if message is not None and value is None:
        result = inputs.text_of(message, "--message", MAX_MESSAGE_CHARS)
    elif value is not None and message is None:
        result = inputs.json_of(value, "--value", MAX_MESSAGE_CHARS)
    else:
        raise InvalidRequest("Give either --message TEXT or --value JSON")
    await _vote(approval_id, caller, lambda _: {"decision": "respond", "message": result})


@command
async def reassign(
    approval_id: ApprovalId,
    to: Annotated[str, typer.Option(metavar="NAME", help="Who may vote in your place.")],
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Shown to them, and kept.")] = None,
    *,
    caller: CallerById,
) -> None:
    """Pass your say in an approval to someone else."""
    from perdure.policy.delegation import ReassignRequest
    from perdure.requests import checked
    from perdure.runs import deciding

    request = checked(ReassignRequest, to=to, reason=reason)
    async with caller.connected(("approval", approval_id)) as (database, who):
        approval = await database.transact(deciding.reassign, who, approval_id, request)
    terminal.show_result(
        approval, caller.as_json, f"'{terminal.one_line(to)}' may now vote on approval {approval.id} in your place."
    )


@command
async def comment(
    approval_id: ApprovalId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The comment; - reads standard input.")],
    *,
    caller: CallerById,
) -> None:
    """Add a comment for the other approvers."""
    from perdure.cli import inputs
    from perdure.policy.delegation import CommentRequest
    from perdure.requests import MAX_MESSAGE_CHARS, checked
    from perdure.runs import deciding

    request = checked(CommentRequest, text=inputs.text_of(text, "TEXT", MAX_MESSAGE_CHARS))
    async with caller.connected(("approval", approval_id)) as (database, who):
        approval = await database.transact(deciding.comment, who, approval_id, request)
    terminal.show_result(approval, caller.as_json, f"Your comment is on approval {approval.id}.")


async def _vote(
    approval_id: str, caller: Caller, fields: Callable[["Approval"], Json], seen: str | None = None
) -> None:
    from perdure.cli import inputs, views
    from perdure.requests import MAX_INPUT_CHARS, Decision, checked
    from perdure.runs.deciding import decide
    from perdure.runs.reading import get_approval

    view = None if seen is None else inputs.json_of(seen, "--seen", MAX_INPUT_CHARS)
    async with caller.connected(("approval", approval_id)) as (database, who):
        approval = await get_approval(database, who, approval_id)
        if isinstance(view, dict):  # an edit changes what its author saw, and is refused if that is out of date
            approval = approval.model_copy(update={"arguments": view})
        decision = checked(Decision, seen=view, **fields(approval))
        with views.explaining_stale_views():
            approval = await database.transact(decide, who, approval_id, decision)
    if caller.as_json:
        terminal.show_json(approval)
    elif approval.status == "pending":
        done = "withdrawn" if decision.decision == "reject" else "recorded"
        terminal.say(f"Your vote is {done}. Approval {approval.id} needs more votes.")
    else:
        terminal.say(terminal.one_line(f"{approval.outcome.label}: {approval.id}. {approval.outcome.text}", 5000))
        terminal.say(f"A worker will go on with the run. With none: perdure resume {approval.root_id}")
