"""One server and one Chromium for these tests. Package scope, as Playwright holds the event loop until it stops."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.studio.support import DESKTOP, PHONE, Tenant, assert_fits, configure
from tests.support.deployment import Deployment
from tests.support.programs import require_program

PATIENCE_MS = 30_000


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium-browser") or require_program("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="package")
def shared_deployment(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("studio")
    with Deployment(folder, f"sqlite:///{folder / 'perdure.db'}") as deployment:
        configure(deployment)
        deployment.server = deployment.serve("--studio")
        yield deployment


@pytest.fixture
def tenant(shared_deployment):
    tenant = Tenant(shared_deployment, shared_deployment.server)
    yield tenant
    tenant.ledger.release_all()
    tenant.api.close()


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def both_widths(request, page):
    page.set_viewport_size(request.param)
    yield
    assert_fits(page)


@pytest.fixture
def page(browser):
    """Fails on an error in the console, unless it has a text in `page.tolerated`, and on a request to another host."""
    errors, requests = [], []
    with browser.new_context(viewport=DESKTOP, locale="en-US") as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        context.on("weberror", lambda error: errors.append(error.error.stack))
        context.on("request", lambda request: requests.append(request.url))
        page = context.new_page()
        page.tolerated, page.requested = [], requests
        yield page
    assert [error for error in errors if not any(text in error for text in page.tolerated)] == []
    assert [url for url in requests if not url.startswith(("http://127.0.0.1:", "data:"))] == []


@pytest.fixture
def visit(page, tenant):
    """Sign in, as `ann` unless given a key, and open a page."""

    def visit(address="", key=None):
        assert page.request.post(f"{tenant.url}v1/signin", headers={"Authorization": f"Bearer {key or tenant.key}"}).ok
        page.goto(tenant.url + address)

    return visit
