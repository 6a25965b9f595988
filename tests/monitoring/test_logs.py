import io
import json
import logging

import pytest

from perdure import ToolContext, tool
from perdure.monitoring import redaction
from perdure.monitoring.json_logs import json_formatter
from perdure.tenants import secrets
from tests.monitoring.support import on_sqlite
from tests.support.engine import OPS, person
from tests.support.scripts import call

log = logging.getLogger("shop")


@pytest.fixture
def logged(monkeypatch):
    monkeypatch.setattr(redaction, "_spellings", [])
    handler = logging.StreamHandler(stream := io.StringIO())
    handler.setFormatter(json_formatter())
    log.addHandler(handler)
    yield lambda: stream.getvalue().split("\n")[:-1]
    log.removeHandler(handler)


@tool(effect="read")
def in_a_thread(ctx: ToolContext) -> str:
    """Log the key."""
    log.warning("Using %s", ctx.secrets.get("crm"), extra={"tenant": "forged", "order": 7, "level": "forged"})
    return "ok"


@tool(effect="read")
async def on_the_loop() -> str:
    """Log."""
    log.warning("Here")
    return "ok"


@on_sqlite
async def test_a_tools_own_lines_name_its_run_and_hold_no_secret(engines, logged):
    engine = await engines.start(tools=[in_a_thread, on_the_loop], settings={"secret_key": "0123456789abcdef"})
    await engine.database.transact(secrets.put, engine.database.settings, OPS, "tool", "crm", "crm-value-7f3a")
    first = await engine.run(call("in_a_thread"))
    second = await engine.run(call("on_the_loop"), who=person(tenant="other"))
    log.warning("Outside")
    lines = list(map(json.loads, logged()))
    assert [(line["message"], line.get("tenant"), line.get("run_id")) for line in lines] == [
        ("Using [secret]", "acme", first.id),
        ("Here", "other", second.id),
        ("Outside", None, None),
    ]
    assert (lines[0]["order"], lines[0]["level"], lines[0]["logger"]) == (7, "warning", "shop")


@pytest.mark.parametrize(
    "secret",
    [
        'sk-"live"-123456',
        "second-of-two",
        "postgresql://u:p@ss-123456@db/x",
        "Bearer " + "123456" * 4,
        "pdk_" + "123456" * 4,
    ],
)
def test_secrets_leave_messages_extras_and_tracebacks(logged, monkeypatch, secret):
    monkeypatch.setenv("SOME_API_KEY", 'sk-"live"-123456')
    monkeypatch.setenv("PERDURE_SECRET_KEY", "first-of-two, second-of-two")
    redaction.hide_environment()
    log.error("With %r", secret, exc_info=ValueError(secret), extra={"request": {"key": secret}})
    [line] = logged()
    fields = json.loads(line)
    assert all("[secret]" in fields[name] for name in ("message", "exception", "request"))
    assert "123456" not in line.replace(fields["time"], "") and "of-two" not in line


def test_a_record_is_one_line_of_valid_json_whatever_it_says(logged):
    log.warning('a\n{"level":"forged"}\x1b[2J\x7f\x9b\u202e\ud800 100%', extra={"ratio": float("nan")})
    [line] = logged()
    assert line.isascii() and line.isprintable() and json.loads(line, parse_constant=pytest.fail)["ratio"] == "nan"
