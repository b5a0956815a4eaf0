"""The one boundary to upstreams. Every failure there leaves this module as an `ApiError`."""

import asyncio
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import ClientResponse
from aiohttp.http_exceptions import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from gateway.errors import ApiError
from gateway.proxy.endpoint import Endpoint
from gateway.proxy.events import too_large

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
        self,
        endpoint: Endpoint,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        body: bytes | AsyncIterator[bytes] | None,
        *,
        decompress: bool,
    ) -> ClientResponse:
        """aiohttp's read timeout is not used: it starts only once the body is sent, and sets a timer for each chunk."""
        patience, response = endpoint.upstream.timeout, None

        async def upload(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
            async for piece in pieces:
                if response is None:
                    limit.reschedule(asyncio.get_running_loop().time() + patience)
                yield piece

        try:
            async with asyncio.timeout(patience) as limit:
                response = await self._session.request(
                    method,
                    url,
                    headers=headers,
                    data=body if body is None or isinstance(body, bytes) else upload(body),
                    timeout=endpoint.timeout,
                    proxy=endpoint.proxy,
                    ssl=endpoint.ssl,
                    allow_redirects=False,
                    auto_decompress=decompress,
                )
        except _FAILURES as error:
            raise _translate(error) from None
        if not response.content.is_eof():
            _SilenceWatch(response, patience)
        return response

    async def open_socket(
        self, endpoint: Endpoint, url: URL, headers: CIMultiDict[str], protocols: list[str], longest: int
    ) -> aiohttp.ClientWebSocketResponse:
        try:
            async with asyncio.timeout(endpoint.upstream.timeout):
                return await self._session.ws_connect(
                    url,
                    headers=headers,
                    protocols=protocols,
                    proxy=endpoint.proxy,
                    ssl=endpoint.ssl,
                    max_msg_size=longest,
                )
        except _FAILURES as error:
            raise _translate(error) from None

    async def close(self) -> None:
        await self._session.close()


class _SilenceWatch:
    """Fails a reply's next read once nothing has arrived for `patience` seconds."""

    def __init__(self, response: ClientResponse, patience: float) -> None:
        self._response, self._patience, self._period = response, patience, min(patience / 4, 5)
        self._look(-1, 0)
        response.content.on_eof(lambda: self._timer.cancel())

    def _look(self, received: int, silent: float) -> None:
        content, connection = self._response.content, self._response.connection
        # While the client is slow, the upstream is not silent: it is kept waiting.
        is_reading = connection and connection.transport and connection.transport.is_reading()
        silent = silent + self._period if is_reading and content.total_bytes == received else 0
        if silent >= self._patience:
            content.set_exception(TimeoutError())
        elif connection or received < 0:
            self._timer = asyncio.get_running_loop().call_later(self._period, self._look, content.total_bytes, silent)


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
