import asyncio

from perdure.tenants import store
from tests.api.support import error_of, on_sqlite
from tests.support.client import body_of

HELLO = {"agent": "main", "input": "Hello"}


async def signed_in(api, key, root="", **headers):
    browser = api.anonymous()
    response = await browser.post(f"{root}/v1/signin", headers={"authorization": f"Bearer {key.secret}", **headers})
    browser.me, browser.set_cookie = body_of(response), response.headers["set-cookie"]
    browser.cookie = {"cookie": browser.set_cookie.partition(";")[0]}
    return browser


async def test_a_cookie_stands_for_its_key_on_every_server_until_it_ends(serve):
    api, replica = await serve(), await serve()
    key = await api.client("runner", name="ann", user="u1")
    browser = await signed_in(api, key)
    assert key.secret not in browser.set_cookie and "Secure" not in browser.set_cookie
    assert {"HttpOnly", "SameSite=strict", "Path=/", "Max-Age=43200"} <= set(browser.set_cookie.split("; "))
    elsewhere = replica.anonymous(**browser.cookie)
    assert await elsewhere.read("/v1/me") == browser.me
    assert [browser.me[name] for name in ("name", "roles", "user_id")] == ["ann", ["runner"], "u1"]
    assert (await key.read("/v1/me"))["csrf"] is None

    assert (await browser.delete("/v1/signin", headers={"x-csrf-token": browser.me["csrf"]})).status_code == 204
    assert not browser.cookies
    error_of(await elsewhere.get("/v1/me"), 401)

    browser = await signed_in(api, key)
    api.database.clock.advance(12 * 3600 + 1)
    assert "expired" in error_of(await browser.get("/v1/me"), 401)["message"]

    browser = await signed_in(api, key)
    await api.revoke(key)
    assert "revoked" in error_of(await browser.get("/v1/me"), 401)["message"]


@on_sqlite
async def test_a_change_by_cookie_needs_that_cookies_csrf_value(serve):
    api = await serve()
    key = await api.client()
    browser, other = await signed_in(api, key), await signed_in(api, key)
    for wrong in [{}, {"x-csrf-token": ""}, {"x-csrf-token": other.me["csrf"]}, {"x-csrf-token": "é".encode()}]:
        assert error_of(await browser.post("/v1/runs", json=HELLO, headers=wrong), 403)["code"] == "csrf_failed"
        assert error_of(await browser.delete("/v1/signin", headers=wrong), 403)["code"] == "csrf_failed"
    assert (await browser.read("/v1/runs"))["data"] == []
    browser.headers["x-csrf-token"] = browser.me["csrf"]
    body_of(await browser.post("/v1/runs", json=HELLO), 201)
    error_of(await browser.post("/v1/signin"), 403)  # or it could renew itself for ever


@on_sqlite
async def test_cookies_and_keys_are_not_interchangeable(serve):
    api = await serve()
    key = await api.client()
    browser = await signed_in(api, key)
    error_of(await api.anonymous(cookie=f"perdure_signin={key.secret}").get("/v1/me"), 401)
    error_of(await api.anonymous(authorization=f"Bearer {browser.cookies['perdure_signin']}").get("/v1/me"), 401)
    error_of(await browser.get("/v1/me", headers={"authorization": "Bearer wrong"}), 401)
    body_of(await browser.get("/v1/me", headers={"authorization": "Basic cHJveHk6cHc="}))


@on_sqlite
async def test_behind_a_proxy_the_cookie_is_secure_and_stays_under_the_root_path(serve):
    api = await serve(root_path="/team/agents")
    browser = await signed_in(api, await api.client(), "/team/agents", **{"x-forwarded-proto": "https"})
    assert {"Secure", "Path=/team/agents"} <= set(browser.set_cookie.split("; "))
    both = f"theme=dark; {browser.cookie['cookie']}; perdure_signin=of-a-server-at-the-top"
    body_of(await api.anonymous(cookie=both).get("/team/agents/v1/me"))


async def test_a_page_that_names_its_key_is_refused_once_another_has_signed_in(serve):
    api = await serve()
    ann, bob = await api.client(name="ann"), await api.client(name="bob", tenant="rival")
    browser = await signed_in(api, bob)
    browser.headers["x-csrf-token"] = browser.me["csrf"]
    for method, path in [("GET", "/v1/runs"), ("GET", "/v1/audit/export"), ("POST", "/v1/runs")]:
        for naming in ({"headers": {"x-signed-in-as": ann.key.id}}, {"params": {"signed_in_as": ann.key.id}}):
            assert error_of(await browser.request(method, path, json=HELLO, **naming), 409)["code"] == "signin_changed"
    for query in (f"signed_in_as={bob.key.id}&limit=1", f"limit=1&signed_in_as={bob.key.id}"):
        assert body_of(await browser.get(f"/v1/runs?{query}"))["data"] == []


async def test_a_suspended_tenant_and_an_ended_cookie_can_sign_out(serve):
    api = await serve()
    browser = await signed_in(api, await api.client())
    await api.database.transact(store.set_suspended, "acme", True)
    for _ in range(2):
        response = await browser.delete("/v1/signin", headers=browser.cookie | {"x-csrf-token": browser.me["csrf"]})
        assert response.status_code == 204 and not browser.cookies
    await api.database.transact(store.set_suspended, "acme", False)
    error_of(await browser.get("/v1/me", headers=browser.cookie), 401)


async def test_a_link_signs_in_once_and_does_nothing_else(serve):
    api = await serve()
    key = await api.client("approver", name="ann")

    async def link():
        code = body_of(await key.post("/v1/signin/links"), 201)["code"]
        return api.anonymous(authorization=f"Bearer {code}")

    holder = await link()
    for method, path in [("GET", "/v1/me"), ("POST", "/v1/signin/links"), ("POST", "/v1/tokens")]:
        error_of(await holder.request(method, path), 401)
    answers = await asyncio.gather(*(holder.post("/v1/signin") for _ in range(3)))
    assert sorted(answer.status_code for answer in answers) == [200, 401, 401]
    me = await api.anonymous(cookie=f"perdure_signin={holder.cookies['perdure_signin']}").read("/v1/me")
    assert (me["name"], me["roles"], me["key_id"]) == ("ann", ["approver"], key.key.id)

    late = await link()
    api.database.clock.advance(7 * 24 * 3600 + 1)
    assert "expired" in error_of(await late.post("/v1/signin"), 401)["message"]
    orphan = await link()
    await api.revoke(key)
    assert "revoked" in error_of(await orphan.post("/v1/signin"), 401)["message"]
