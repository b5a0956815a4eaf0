"""The one boundary to upstreams. Every failure there leaves this module as an `ApiError`."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

import aiohttp
from aiohttp import ClientResponse
from aiohttp.http_exceptions import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from gateway.endpoint import Endpoint
from gateway.errors import ApiError
from gateway.events import too_large

T = TypeVar("T")

_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)


class Upstreams:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            # Idle connections close before uvicorn's 5 s, so that a request never meets one that is closing.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
        )

    async def send(
        self, endpoint: Endpoint, method: str, url: URL, headers: CIMultiDict[str], body: Any, *, decompress: bool
    ) -> ClientResponse:
        return await _translating(
            self._session.request(
                method,
                url,
                headers=headers,
                data=body,
                timeout=endpoint.timeout,
                proxy=endpoint.proxy,
                ssl=endpoint.ssl,
                allow_redirects=False,
                auto_decompress=decompress,
            )
        )

    async def open_socket(
        self, endpoint: Endpoint, url: URL, headers: CIMultiDict[str], protocols: list[str], longest: int
    ) -> aiohttp.ClientWebSocketResponse:
        opening = self._session.ws_connect(
            url, headers=headers, protocols=protocols, proxy=endpoint.proxy, ssl=endpoint.ssl, max_msg_size=longest
        )
        return await _translating(asyncio.wait_for(opening, endpoint.upstream.connect_timeout))

    async def close(self) -> None:
        await self._session.close()


def watch_silence(response: ClientResponse, patience: float) -> None:
    """Takes over a stream's read timeout. aiohttp sets a timer for each chunk, which costs as much as scoring it."""
    connection, content, loop = response.connection, response.content, asyncio.get_running_loop()
    if connection is None or connection.protocol is None:
        return
    connection.protocol.read_timeout = None
    period = min(patience / 4, 5)

    def look(received: int, silent: float) -> None:
        if response.closed:
            return
        # While the client is slow, the upstream is not silent: it is kept waiting.
        is_silent = content.total_bytes == received and bool(connection.transport and connection.transport.is_reading())
        silent = silent + period if is_silent else 0
        if silent >= patience:
            content.set_exception(TimeoutError())
        else:
            loop.call_later(period, look, content.total_bytes, silent)

    look(-1, 0)


async def read_some(response: ClientResponse) -> bytes:
    """What has arrived; empty at the end."""
    try:
        return await response.content.readany()
    except _FAILURES as error:
        raise _translate(error) from None


async def read_all(response: ClientResponse, longest: int) -> bytes:
    chunks, size = [], 0
    while chunk := await read_some(response):
        chunks.append(chunk)
        size += len(chunk)
        if size > longest:
            raise too_large("limits.event_bytes")
    return b"".join(chunks)


async def _translating(step: Awaitable[T]) -> T:
    try:
        return await step
    except _FAILURES as error:
        raise _translate(error) from None


def _translate(error: Exception) -> ApiError:
    """The error's own text is never repeated: it can hold a URL's query or a header, and with them a key."""
    if isinstance(error, TimeoutError):
        return ApiError(504, "upstream_timeout", "The upstream sent nothing within the gateway's timeout.")
    if isinstance(error, aiohttp.ClientSSLError):
        return ApiError(502, "upstream_tls", "TLS to the upstream failed. For a private CA, set `ca_file`.")
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError):
        return ApiError(502, "upstream_unreachable", "The gateway could not connect to the upstream or its proxy.")
    if isinstance(error, aiohttp.WSServerHandshakeError) and error.status >= 400:
        return ApiError(error.status, "upstream_refused", "The upstream refused the WebSocket.")
    return cut_short()


def cut_short() -> ApiError:
    return ApiError(502, "upstream_interrupted", "The upstream's reply broke off before it was complete.")
