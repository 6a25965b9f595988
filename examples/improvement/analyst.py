"""A stand-in for a model: it says which learnings it has, and takes "No, ..." for a correction."""

import json
import re


async def model(messages, tools):
    system = messages[0]["content"]
    if '{"signals"' in system:
        said = [message["content"] for message in json.loads(messages[-1]["content"])]
        signals = [{"type": "correction", "skill": "sql", "learning": s[4:]} for s in said if s.startswith("No, ")]
        return {"content": json.dumps({"signals": signals})}
    learned = re.findall(r"<learning[^>]*>([^<]+)", system)
    return {"content": f"Here is the query. I kept in mind: {' '.join(learned) or 'nothing'}"}
