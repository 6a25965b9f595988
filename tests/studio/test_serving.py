"""Other ways of serving it, each with a server of its own."""

import re
import sys

import httpx
import pytest
from playwright.sync_api import expect

from tests.studio.support import button, configure, go
from tests.support.environment import REPOSITORY, clean_environment
from tests.support.processes import Process
from tests.support.scripts import call, say, script

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

OWN_PAGE = """<!doctype html><link rel="icon" href="data:,"><style>p { color: rgb(1, 2, 3) }</style><p></p>
<script src="studio/connect.js"></script>
<script>
  fetch("v1/runs", {method: "POST", body: JSON.stringify({agent: "support", input: "Café"})})
    .then((response) => response.json())
    .then((run) => { document.querySelector("p").textContent = `${run.input} is ${run.status}` });
</script>"""


def link_in(process):
    return process.wait_until(lambda: re.search(r"http\S+#key=\S+", process.log), "its link")[0]


@on_sqlite
def test_under_a_root_path_and_through_a_crash(page, deployment):
    configure(deployment)
    deployment.environment["PERDURE_LEASE_SECONDS"] = "2"
    server = deployment.serve("--studio", "--root-path", "/team/agents")
    page.goto(link_in(server).replace("/#key", "#key"))
    page.get_by_label("Agent", exact=True).select_option("clerk")
    deployment.ledger.hold("lookup")
    page.get_by_label("Message").fill(script(call("lookup", order="A"), say("Survived")))
    button(page, "Send").click()
    expect(page.locator(".tool")).to_contain_text("Running")

    page.tolerated.append("net::ERR_")
    server.kill()
    expect(page.get_by_text("Not up to date")).to_be_visible()
    deployment.ledger.release("lookup")
    deployment.serve("--studio", "--root-path", "/team/agents", port=server.port)
    expect(page.locator(".markdown")).to_have_text("Survived")
    expect(page.locator(".tool")).to_have_count(1)
    expect(page.get_by_text("Not up to date")).to_be_hidden()
    go(page, "View run")
    expect(page.get_by_role("treeitem").filter(has_text="Taken over").first).to_be_visible()
    assert [url for url in page.requested if not url.startswith(server.url)] == []


@on_sqlite
def test_a_page_of_ones_own(page, deployment):
    mine = deployment.write("mine.html", OWN_PAGE)
    deployment.configure({"studio": {"custom_ui": "mine.html"}})
    server = deployment.serve("--studio", worker=False)
    page.goto(link_in(server))
    expect(page.locator("p")).to_have_text("Café is queued")
    expect(page.locator("p")).to_have_css("color", "rgb(1, 2, 3)")
    expect(page).to_have_url(f"{server.url}/")

    admin = {"Authorization": f"Bearer {re.search(r'pdk_[^ ]+', server.log)[0].split()[0]}"}
    bob = page.request.post(f"{server.url}/v1/keys", data={"name": "bob", "roles": ["runner"]}, headers=admin).json()
    stale = page.context.new_page()
    stale.goto(server.url)
    expect(stale.locator("p")).to_have_text("Café is queued")
    with page.expect_response("**/v1/runs") as started:
        page.evaluate("(key) => { location.hash = `key=${key}` }", bob["key"])
    assert started.value.json()["started_by"] == "bob"
    assert page.evaluate("perdure.me")["name"] == "bob"
    expect(page).to_have_url(f"{server.url}/")
    page.tolerated.append("409")
    assert stale.evaluate("fetch('v1/runs').then((response) => response.status)") == 409

    mine.unlink()
    missing = page.request.get(server.url)
    assert missing.status == 503 and "mine.html" not in missing.text()
    assert "mine.html" in server.log


def test_only_its_own_files_are_served(tenant):
    with httpx.Client(base_url=tenant.url, trust_env=False) as anyone:
        page = anyone.get("/")
        assert "unsafe" not in page.headers["content-security-policy"]
        assert anyone.get("/", headers={"If-None-Match": page.headers["etag"]}).status_code == 304
        for name in ("%2e%2e/assets.py", "missing.js", "lib", ""):
            assert anyone.get(f"/studio/{name}").json()["error"]["code"] == "not_found"


@pytest.mark.slow
def test_make_studio(page, tmp_path):
    command = [sys.executable, REPOSITORY / "examples/demo/studio.py", "--no-browser"]
    demo = Process(command, tmp_path / "demo.log", env=clean_environment() | {"TMPDIR": str(tmp_path)})
    try:
        page.goto(link_in(demo))
        expect(page.get_by_role("article")).to_contain_text(["Refund €84.50", "treasury approved", "Outcome unknown"])
        go(page, "Manage")
        go(page, "Usage")
        page.get_by_text("Each day, as a table").click()
        expect(page.locator("details tbody tr")).to_have_count(30)
        page.close()
        demo.terminate()
        assert demo.wait() == 0
        assert list(tmp_path.glob("perdure-studio-*")) == []
    finally:
        demo.kill()
