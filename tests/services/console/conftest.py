"""One browser serves every test, as starting it costs most. Each visit has a tab and storage of its own."""

from contextlib import AsyncExitStack

import pytest

from ebbtide.runtime.http import serving
from tests.support.chromium import chromium
from tests.support.ports import free_port


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
async def visit(rig, browser, tmp_path):
    """`await visit(log, "health")` returns a tab at that address. It is closed before the log is."""
    async with AsyncExitStack() as stack:

        async def open_tab(log, address=""):
            async def app(scope, receive, send):
                await (await log.service("api")).worker.http_app()(scope, receive, send)

            port = free_port()
            await log.service("api")
            await stack.enter_async_context(serving(app, "127.0.0.1", port))
            page = await stack.enter_async_context(browser.page(f"http://127.0.0.1:{port}", tmp_path))
            await page.open(address)
            return page

        yield open_tab
