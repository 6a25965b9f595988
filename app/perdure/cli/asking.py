"""Asks the person at the terminal to decide an approval."""

import os
import sys
from functools import partial

from perdure import threads
from perdure.cli import inputs, terminal, views
from perdure.db.database import Database
from perdure.errors import Conflict, Forbidden, InvalidRequest
from perdure.records import Approval
from perdure.requests import Decision, checked
from perdure.runs.deciding import decide
from perdure.runs.wording.questions import MAY_REPEAT_A_WRITE
from perdure.tenants.principal import Principal
from perdure.text import Json

_LETTERS = {"approve": "a", "edit": "e", "reject": "r", "respond": "s", "leave": "l"}
_YES_AND_NO = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject"}
_LONGEST_LINE = 65536


async def ask(database: Database, who: Principal, approval: Approval) -> bool:
    """Return whether the person has had their say. They have not if someone else edited the call meanwhile."""
    terminal.say()
    views.show_approval(approval)
    _drop_typeahead()
    while True:
        try:
            if decision := await _choose(approval):
                await database.transact(decide, who, approval.id, decision)
            return True
        except EOFError:
            terminal.say()
            return True
        except (InvalidRequest, Forbidden) as error:
            terminal.say(error.message, "red")
        except Conflict as error:
            terminal.say(error.message, "red")
            return error.code != "arguments_changed"


async def _choose(approval: Approval) -> Decision | None:
    offered, yes_and_no = [*approval.decisions, "leave"], _YES_AND_NO
    if wording := MAY_REPEAT_A_WRITE.get(approval.kind):
        # Someone who means "yes, it happened" must not run the call again.
        answers = {name: does for name, does in wording.answers.items() if name in approval.decisions}
        offered, yes_and_no = [*answers, "leave"], {}
        for name, does in answers.items():
            terminal.say(f"  {_marked(name):<11}{does}")
    words = {_LETTERS[word]: word for word in offered} | yes_and_no | {"q": "leave"}
    menu = ", ".join(map(_marked, offered))
    choice = ""
    while choice not in offered:
        typed = (await _read(f"{menu}? ")).strip().lower()
        choice = words.get(typed, typed)
    decided = partial(checked, Decision, decision=choice, seen=approval.arguments)
    match choice:
        case "approve":
            return decided()
        case "edit":
            return decided(arguments=await _edited(approval))
        case "reject":
            return decided(message=await _read("Why? (optional) ") or None)
        case "respond":
            return decided(message=await _read("The result to give the agent: "))
    return None


def _marked(word: str) -> str:
    return word.replace(_LETTERS[word], f"[{_LETTERS[word]}]", 1)


async def _edited(approval: Approval) -> Json:
    terminal.say("Type a new value, or press Enter to keep it. What you enter is what will run.")
    arguments, properties = dict(approval.arguments), (approval.parameters or {}).get("properties", {})
    for name in dict.fromkeys([*arguments, *properties]):
        current = terminal.one_line(arguments[name], 60) if name in arguments else "not given"
        if typed := await _read(f"  {terminal.one_line(name)} [{current}]: "):
            arguments[name] = inputs.argument(approval, name, typed)
    return arguments


async def _read(prompt: str) -> str:
    terminal.say(prompt, "bold", end="")
    # In a thread, so that the worker goes on; and unbuffered, as a thread left inside `input` would abort the exit.
    line: bytes = await threads.call(os.read, sys.stdin.fileno(), _LONGEST_LINE)
    if not line:
        raise EOFError
    return line.decode(sys.stdin.encoding, errors="replace").rstrip("\r\n")


def _drop_typeahead() -> None:
    """Keys pressed before the question was shown are no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
