"""Walks every route of the OpenAPI document as each kind of caller."""

from urllib.parse import quote

import pytest
from jsonschema import Draft202012Validator

from perdure.api.routes import routers
from perdure.tenants import store
from tests.api.access import ANYONE, OPERATOR, all_cases
from tests.api.support import SHOP, Api, error_of, on_sqlite
from tests.support.client import body_of

ODD = ["\0", "a\0b", "\ud800", "é" * 300, "x" * 5000, "9" * 5000, "-1", "1e999", "nan", "' OR ''='", "%", "a\nb", "{}"]
OPERATOR_KEY = "0123456789abcdef" * 2


@pytest.fixture
async def api(engines, ledger):
    settings = {"operator_key": OPERATOR_KEY, "secret_key": "0123456789abcdef"}
    return Api(await engines.start(**SHOP, builtins=["write_file"], variants={"next": {}}, settings=settings))


class Owner:
    def __init__(self, api, client):
        self.api, self.client = api, client
        self.operator = api.anonymous(authorization=f"Bearer {OPERATOR_KEY}")

    async def finished(self):
        return await self.client.settled(await self.client.start("Hello"))


class Route:
    def __init__(self, document, path, method):
        self.document, self.path, self.method = document, path, method
        self.operation = document["paths"][path][method]
        self.id = self.operation["operationId"]

    async def send(self, client, attempt, **changes):
        """Also checks the answer against the document."""
        response = await client.request(self.method, self.path.format(**attempt.path), **attempt.options | changes)
        self.check(response)
        return response

    def check(self, response):
        documented = self.operation["responses"].get(str(response.status_code))
        assert documented, f"{self.id} gave an undocumented {response.status_code}: {response.text[:200]}"
        if content := documented.get("content", {}).get("application/json"):
            Draft202012Validator({**content["schema"], "components": self.document["components"]}).validate(
                response.json()
            )


def routes_of(api):
    document = api.app.openapi()
    return [Route(document, path, method) for path, methods in document["paths"].items() for method in methods]


def covered_routes_of(api):
    """A route with no case fails the next test alone, which says what to do."""
    return [route for route in routes_of(api) if route.id in all_cases()]


@on_sqlite
async def test_every_route_has_a_case(api):
    declared = [route.name for router in routers() for route in router.routes]
    assert sorted(route.id for route in routes_of(api)) == sorted(set(declared)) == sorted(declared), (
        "Every route needs a function name of its own, and a place in the OpenAPI document"
    )
    assert not (missing := set(declared) - all_cases().keys()), (
        f"Say who may use {sorted(missing)}: add a file to tests/api/access/, as its __init__.py explains"
    )
    assert not all_cases().keys() - set(declared), "These cases are for routes that are gone"


async def test_each_route_serves_only_those_it_should(api):
    owner = Owner(api, await api.client(user="u1"))
    by_role = {role: await api.client(role, name=role, user="u1") for role in ANYONE}
    other_user, other_tenant = await api.client(user="u2"), await api.client(tenant="rival")
    revoked = await api.client()
    await api.revoke(revoked)
    keyless = [api.anonymous(), api.anonymous(authorization="Bearer pdk_unknown"), revoked]
    unlimited = {role: await api.client(role, name=role) for role in ANYONE}
    suspended = await api.client(tenant="unpaid")
    await api.database.transact(store.set_suspended, "unpaid", True)
    forged = api.anonymous(cookie=(await owner.client.post("/v1/signin")).headers["set-cookie"].partition(";")[0])
    owner.client.cookies.clear()
    wanted = {"user_id": "u2", "roles": ["runner", "approver"], "expires_in": "1d"}
    token = body_of(await unlimited["admin"].post("/v1/tokens", json=wanted), 201)["token"]
    other_users_token = api.anonymous(authorization=f"Bearer {token}")

    for route in covered_routes_of(api):
        case = all_cases()[route.id]
        attempt = await case.prepare(owner)
        assert bool(route.operation.get("security")) == (case.roles is not None), route.id
        if case.roles is None:
            assert not route.path.startswith("/v1")
            assert not (await route.send(api.anonymous(), attempt)).is_error, route.id
            continue
        for client in keyless:
            assert (await route.send(client, attempt)).status_code == 401, route.id
        if case.roles == OPERATOR:
            for client in (unlimited["admin"], other_tenant, forged, other_users_token):
                assert (await route.send(client, attempt)).status_code == 401, route.id
            assert (await route.send(owner.operator, attempt)).is_success, route.id
            continue
        assert (await route.send(owner.operator, attempt)).status_code == 401, route.id
        assert error_of(await route.send(suspended, attempt), 403)["code"] == "tenant_suspended", route.id
        if route.method != "get":
            assert error_of(await route.send(forged, attempt), 403)["code"] == "csrf_failed", route.id
        response = await route.send(other_users_token, attempt)
        if case.other_user in ("not_found", "forbidden"):
            assert response.status_code in (403, 404), route.id
        elif case.other_user == "unlisted":
            assert attempt.shows not in response.text, route.id
        holders = unlimited if case.whole_tenant else by_role
        for role in ANYONE - case.roles:
            assert (await route.send(holders[role], attempt)).status_code == 403, (route.id, role)
        for client, expected in ((other_user, case.other_user), (other_tenant, case.other_tenant)):
            response = await route.send(client, attempt)
            if refusal := {"not_found": 404, "forbidden": 403}.get(expected):
                assert response.status_code == refusal, (route.id, client.key)
            else:
                assert response.is_success, (route.id, client.key)
                assert expected == "served" or attempt.shows not in response.text, (route.id, client.key)
        # The very request that they were refused works, so none of them changed anything or failed for another reason.
        for index, role in enumerate(case.roles):
            attempt = await case.prepare(owner) if index and route.method != "get" else attempt
            response = await route.send(holders[role], attempt)
            assert response.is_success and (attempt.shows or "") in response.text, (route.id, role, response.text)


@pytest.mark.slow
async def test_no_odd_value_in_a_path_query_or_header_is_a_server_error(api):
    owner, unlimited = Owner(api, await api.client(user="u1")), await api.client()
    for route in covered_routes_of(api):
        case = all_cases()[route.id]
        attempt = await case.prepare(owner)
        client = owner.operator if case.roles == OPERATOR else unlimited if case.whole_tenant else owner.client
        for parameter in route.operation.get("parameters", []):
            name, place = parameter["name"], parameter["in"]
            for value in ODD:
                raw = value.encode(errors="surrogatepass")
                url = route.path.format(**attempt.path | ({name: quote(raw)} if place == "path" else {}))
                url += f"?{name}={quote(raw)}" if place == "query" else ""
                options = attempt.options | {"params": None, "headers": {name: raw} if place == "header" else None}
                response = await client.request(route.method, url, **options)
                assert response.status_code < 500, (route.id, name, value[:20])
                route.check(response)


@on_sqlite
async def test_the_key_is_checked_before_the_route_or_the_body(api):
    async def body():
        raise AssertionError("the body was read")
        yield

    for method, path in [("POST", "/v1/runs"), ("POST", "/v1/nothing"), ("PUT", "/v1/runs"), ("GET", "/v1")]:
        response = await api.anonymous().request(method, path, content=body())
        assert error_of(response, 401)["code"] == "unauthenticated"
        assert response.headers["www-authenticate"] == "Bearer"


@on_sqlite
async def test_how_a_key_may_be_sent(api, admin):
    async def status(*values, **params):
        headers = [("authorization", value.encode()) for value in values]
        response = await api.anonymous().get("/v1/me", headers=headers, params=params)
        assert admin.secret not in response.text
        return response.status_code

    assert await status(f"bearer  {admin.secret} ") == 200
    for wrong in [admin.secret, f"Basic {admin.secret}", "Bearer", "Bearer é\0", f"Bearer {admin.secret} x"]:
        assert await status(wrong) == 401
    assert await status(f"Bearer {admin.secret}", "Bearer other") == 401
    assert await status(key=admin.secret, access_token=admin.secret) == 401
