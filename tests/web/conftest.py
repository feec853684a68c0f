import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.browser import NAMES, chromium
from tests.support.home import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser(needs):
    with chromium(needs(*NAMES)) as launched:
        yield launched


@pytest.fixture
def visit(home, browser):
    """Signs in to a server. Afterwards, no other has been asked anything, and every error was an allowed one."""

    @contextmanager
    def signed_in(server, allowed="^$", *, acts=False, **options):
        with browser.new_context(timezone_id="UTC", **options) as context:
            errors, requests = [], []
            context.set_default_timeout(PATIENCE * 1000)
            context.on("console", lambda said: errors.append(said.text) if said.type in ("error", "warning") else None)
            context.on("weberror", lambda error: errors.append(str(error.error)))
            context.on("request", lambda request: requests.append((request.method, request.url)))
            page = context.new_page()
            page.goto(home.json("web", "--no-browser", *["--act"] * acts)["url"])
            page.go = lambda place: page.goto(f"{server.url}/{place}")
            yield page
            assert [error for error in errors if not re.search(allowed, error)] == []
            assert [url for _, url in requests if not url.startswith((f"{server.url}/", "data:"))] == []
            assert acts or {method for method, _ in requests} == {"GET"}

    return signed_in
