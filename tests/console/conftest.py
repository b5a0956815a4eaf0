import shutil
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from tests.console.harness import Site
from tests.support.upstream import mock_upstream


@pytest_asyncio.fixture(loop_scope="module")
async def site(tmp_path):
    """One event loop serves a whole module, so that its tests can share a browser."""
    async with AsyncExitStack() as stack:
        yield Site(stack, tmp_path, await stack.enter_async_context(mock_upstream()))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    api = pytest.importorskip("playwright.async_api")
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    api.expect.set_options(timeout=15_000)
    async with api.async_playwright() as playwright, await playwright.chromium.launch(executable_path=path) as chromium:
        yield chromium


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, site):
    """Fails the test on a script error, a breach of the content security policy, or a request to another host."""
    faults = []
    async with await browser.new_context(viewport={"width": 1280, "height": 800}, locale="en-US") as context:
        tab = await context.new_page()
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        tab.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield tab
    assert not faults
