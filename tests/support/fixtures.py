from contextlib import AsyncExitStack

import pytest

from tests.support.gateway import client_for, gateway_in_process, write_config
from tests.support.upstream import mock_upstream


@pytest.fixture
async def upstream():
    async with mock_upstream() as server:
        yield server


@pytest.fixture
async def direct(upstream):
    """A client of the upstream itself."""
    async with client_for(upstream.url.removesuffix("/v1")) as client:
        yield client


@pytest.fixture
async def start(upstream, tmp_path):
    """`await start(**config)` runs a gateway in front of `upstream` and gives its client."""
    base_url = upstream.url
    async with AsyncExitStack() as stack:
        yield lambda **config: stack.enter_async_context(gateway_in_process(write_config(tmp_path, base_url, **config)))


@pytest.fixture
async def gateway(start):
    return await start()
