"""A stand-in for a model: it says what it was told of the user, and notes sentences that start with "I"."""

import json
import re


async def model(messages, tools):
    system, said = messages[0]["content"], messages[-1]["content"]
    if '{"facts"' in system:
        return {"content": json.dumps({"facts": re.findall(r"\bI [^.]+", json.loads(said)[0]["content"])})}
    known = re.findall(r"<(?:fact|summary)[^>]*>([^<\n]+)", system)
    return {"content": f"Done. I recall: {'; '.join(known) or 'nothing'}"}
