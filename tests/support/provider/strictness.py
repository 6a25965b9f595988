"""What a strict provider would refuse in a conversation."""

import re

_FIELDS = {
    "system": {"role", "content", "name"},
    "user": {"role", "content", "name"},
    "assistant": {"role", "content", "name", "tool_calls", "refusal"},
    "tool": {"role", "content", "name", "tool_call_id"},
}


def flaws(body, own_fields):
    if not body.get("messages"):
        yield "messages is empty"
    if body.get("tools") == []:
        yield "tools is an empty list"
    names = [tool["function"]["name"] for tool in body.get("tools", [])]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names):
        yield f"tool names must be distinct, of 1 to 64 letters, digits, _ or -: {names}"
    unanswered = set()
    for place, message in enumerate(body["messages"]):
        role, calls = message.get("role"), message.get("tool_calls", [])
        where = f"messages[{place}]"
        if role not in _FIELDS:
            yield f"{where} has the unknown role {role!r}"
        if unknown := message.keys() - _FIELDS[role] - own_fields:
            yield f"{where} has unknown fields: {sorted(unknown)}"
        if nulls := [key for key, value in message.items() if value is None and key != "content"]:
            yield f"{where} has null fields: {nulls}"
        if "tool_calls" in message and not calls:
            yield f"{where} has an empty list of tool calls"
        if not calls and not isinstance(message.get("content"), str | list):
            yield f"{where} has no content"
        if role == "tool":
            if message.get("tool_call_id") not in unanswered:
                yield f"{where} is the result of a call that is not waiting for one"
            unanswered.discard(message.get("tool_call_id"))
        elif unanswered:
            yield f"{where} comes before the results of {sorted(unanswered)}"
        for call in calls:
            if not call.get("id") or call["id"] in unanswered:
                yield f"{where} has an empty or repeated call id"
            if unknown := call.keys() - {"id", "type", "function"} - own_fields:
                yield f"{where} has a call with unknown fields: {sorted(unknown)}"
            if not isinstance(call["function"].get("arguments"), str):
                yield f"{where} has a call whose arguments are not a string"
            unanswered.add(call["id"])
    if unanswered:
        yield f"the conversation ends before the results of {sorted(unanswered)}"
