"""Stand-ins for the three models. Their steps are fixed, but the figures come from the database."""

import json
import os

QUERY = "SELECT region, SUM(revenue) AS revenue FROM sales GROUP BY region ORDER BY revenue DESC"

if not os.environ.get("MODEL"):
    print("(The models are scripted. Set MODEL=openai/gpt-4o, or another, for real ones.)")


async def orchestrator(messages, tools):
    match _turn(messages):
        case 0:
            return _call("call_agent", agent="analyst", prompt=messages[-1]["content"])
        case 1:
            return _call("call_agent", agent="reporter", prompt="Write the report.")
    return _say(messages[-1]["content"])


async def analyst(messages, tools):
    if _turn(messages) == 0:
        return _call("sql-query", database="data/sales.db", query=QUERY)
    return _say(messages[-1]["content"])


async def reporter(messages, tools):
    if _turn(messages) > 0:
        return _say("The report is in report.md.")
    findings = messages[0]["content"].partition("## findings")[2].partition("\n\n")[2]
    if not findings.startswith("{"):
        return _say(f"There are no figures to report. Has make_database.py been run? The analyst said: {findings}")
    rows = "".join(f"| {region} | {revenue:,} |\n" for region, revenue in json.loads(findings)["rows"])
    return _call(
        "write_file", path="report.md", content=f"# Revenue by region\n\n| Region | Revenue |\n|---|---|\n{rows}"
    )


def _turn(messages):
    return sum(message["role"] == "assistant" for message in messages)


def _say(text):
    return {"role": "assistant", "content": text}


def _call(tool, /, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "call", "type": "function", "function": function}],
    }
