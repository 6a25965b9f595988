import json

import pytest
from jsonschema import Draft202012Validator

from perdure import errors
from perdure.api import limits
from perdure.api.errors import response_to
from perdure.api.routes import runs
from tests.api.support import Api, error_of, on_sqlite
from tests.support.client import body_of

MEBIBYTE = 1024**2


def with_metadata(text):
    return f'{{"agent": "main", "input": "Hello", "metadata": {{"a": {text}}}}}'


@on_sqlite
async def test_a_bad_body_is_refused_with_its_place_and_without_its_values(admin):
    for body, expected in [
        ("", "body: must be a JSON object"),
        ('["hunter2"]', "body: must be a JSON object"),
        ('{"agent": "main",\n "input": hunter2}', "line 2, column 11"),
        (b'{"input": "\xff hunter2"}', "not UTF-8, at byte 11"),
        ('{"agent": "main"}', "input: Field required"),
        ('{"agent": "main", "input": "x", "on_busy": "hunter2"}', "on_busy: "),
        ('{"agent": "main", "input": "x", "sesion_id": "hunter2"}', "sesion_id: "),
        ('{"agent": "main", "input": "x", "user_id": "hunter2\\u0000"}', "user_id: "),
        ('{"agent": "main", "input": "x", "user_id": "hunter2\\ud800"}', "user_id: "),
        ('{"agent": "main", "input": "x", "\\ud800\\u0000": 1}', ""),
        ('{"agent": "main", "input": "x", "input": "hunter2"}', "'input' twice"),
        ('{"agent": "mian", "input": "hunter2"}', "agent: There is no agent 'mian'. Did you mean 'main'?"),
        (with_metadata("NaN"), "no NaN"),
        (with_metadata("1e999"), "metadata: "),
        (with_metadata("9" * 5000), "too many digits"),
        (with_metadata("[" * 63 + "]" * 63), "64 levels"),
        (with_metadata("[" * 100_000 + "]" * 100_000), "64 levels"),
    ]:
        message = error_of(await admin.post("/v1/runs", content=body), 422)["message"]
        assert expected in message and "hunter2" not in message, body[:80]
    assert (await admin.read("/v1/runs"))["data"] == []


async def test_odd_but_valid_bodies_are_kept(admin):
    for text, expected in [("9" * 400, int("9" * 400)), ('"\\u0000\\ud800"', "\0\ufffd"), ("[" * 62 + "]" * 62, None)]:
        form = {"content-type": "application/x-www-form-urlencoded"}
        run = body_of(await admin.post("/v1/runs", content=f"\ufeff{with_metadata(text)}\r\n", headers=form), 201)
        assert (await admin.settled(run))["metadata"] == {"a": expected or json.loads(text)}


@on_sqlite
async def test_a_large_body_is_refused_without_being_read_whole(admin):
    sent = 0

    async def body():
        nonlocal sent
        for sent in range(1, 65):  # noqa: B007
            yield b" " * MEBIBYTE

    error_of(await admin.post("/v1/runs", content=body(), headers={"content-length": str(64 * MEBIBYTE)}), 413)
    assert sent == 0
    assert "20 MiB" in error_of(await admin.post("/v1/runs", content=body()), 413)["message"]
    assert sent == 21


@on_sqlite
async def test_values_are_counted_but_commas_in_text_are_not(admin, monkeypatch):
    monkeypatch.setattr(limits, "MAX_JSON_VALUES", 100)
    error_of(await admin.post("/v1/runs", content=with_metadata([[]] * 101)), 413)
    error_of(await admin.post("/v1/runs", content=with_metadata(json.dumps(["a"] * 500))), 413)
    await admin.start('a,"b",[{\\' * 500)


@on_sqlite
async def test_unknown_routes_and_methods(admin):
    for path in ["/", "/docs", "/redoc", "/v1/nothing", "/v1/runs/"]:
        assert error_of(await admin.get(path), 404)["code"] == "not_found"
    response = await admin.delete("/v1/runs")
    assert (error_of(response, 405)["code"], response.headers["allow"]) == ("method_not_allowed", "GET, POST")


@on_sqlite
async def test_a_fault_of_ours_is_logged_and_not_shown(admin, monkeypatch, caplog):
    monkeypatch.setattr(runs.reading, "list_runs", lambda *_: {}["internal detail"])
    message = error_of(await admin.get("/v1/runs"), 500)["message"]
    assert "internal detail" not in message and "internal detail" in caplog.text
    assert message.split()[-1] in caplog.text and admin.secret not in caplog.text


@pytest.mark.parametrize("kind", [k for k in errors.PerdureError.__subclasses__() if k.__module__ == errors.__name__])
def test_every_kind_of_error_has_a_status_of_its_own(kind):
    assert response_to(kind("Why")).status_code not in (400, 500)


@on_sqlite
async def test_the_openapi_document_is_whole_and_its_examples_fit(api):
    document = body_of(await api.anonymous().get("/openapi.json"))
    components = document["components"]
    assert components["securitySchemes"]["key"]["scheme"] == "bearer"
    assert "HTTPValidationError" not in components["schemas"]
    with_examples = {name: schema for name, schema in components["schemas"].items() if "examples" in schema}
    assert {"Run", "RunRequest", "Approval", "Decision", "ErrorResponse"} <= with_examples.keys()
    for schema in with_examples.values():
        for example in schema["examples"]:
            Draft202012Validator({**schema, "components": components}).validate(example)
    assert all(operation["description"] for methods in document["paths"].values() for operation in methods.values())


@on_sqlite
async def test_an_answer_with_a_webhooks_secret_is_not_cached(engines):
    settings = {"secret_key": "a-key-for-tests-only", "webhook_networks": "127.0.0.1/32"}
    admin = await Api(await engines.start(settings=settings, work=0)).client()
    made = await admin.post("/v1/webhooks", json={"url": "http://127.0.0.1:9/", "enabled": False})
    rotated = await admin.post(f"/v1/webhooks/{made.json()['id']}/secret")
    assert [each.headers.get("cache-control") for each in (made, rotated)] == ["no-store", "no-store"]
