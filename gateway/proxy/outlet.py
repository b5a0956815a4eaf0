"""The client's side of a request: reading its body, and writing a reply to it."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from aiohttp import ClientResponse, web
from aiohttp.http_exceptions import HttpProcessingError
from multidict import CIMultiDict

from gateway.config import Limits
from gateway.errors import ApiError
from gateway.proxy.endpoint import end_to_end

_MAY_BLOCK = 32_768
"""A write waits for the client only once aiohttp's buffer is past 64 KiB."""


async def read_piece(request: web.Request, limits: Limits) -> bytes:
    """What has arrived of the body; empty at its end."""
    try:
        if request.content.is_eof():
            return await request.content.readany()
        async with asyncio.timeout(limits.client_timeout):
            return await request.content.readany()
    except TimeoutError:
        raise ApiError(408, "request_timeout", "The request body stopped arriving.") from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise ApiError(400, "invalid_body", "The request body does not match its length or encoding.") from None


async def read_body(request: web.Request, limits: Limits) -> bytes:
    pieces: list[bytes] = []
    size, declared = 0, request.content_length or 0
    while max(size, declared) <= limits.request_bytes:
        if request.content.at_eof():
            return b"".join(pieces)
        pieces.append(await read_piece(request, limits))
        size += len(pieces[-1])
    raise ApiError(413, "request_too_large", f"The request body is larger than {limits.request_bytes} bytes.")


def limit_values(body: bytes, most: int) -> None:
    """Parsed, a body of many tiny values takes thirty times its size, and holds up the event loop for seconds."""
    if len(body) <= most or _separators(body) <= most:
        return
    parts = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 2 * most)
    if len(parts) > 2 * most or _separators(b"".join(parts[::2])) > most:  # every other part is a string's text
        raise ApiError(413, "request_too_large", f"The request body holds more than {most} JSON values.")


def _separators(text: bytes) -> int:
    return sum(map(text.count, b",[{"))


class Outlet:
    """A reply whose status and headers can change until its first byte goes out."""

    __slots__ = ("_patience", "_request", "_transport", "_writer", "headers", "status", "stream")

    def __init__(self, request: web.Request, limits: Limits) -> None:
        self._request, self._patience = request, limits.client_timeout
        self._writer, self._transport = request.writer, request.transport
        self.status = 200
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.stream: web.StreamResponse | None = None

    def mirror(self, response: ClientResponse, *, same_bytes: bool = False) -> None:
        """Takes the upstream's status and headers."""
        self.status, self.headers = response.status, end_to_end(response.headers, same_bytes=same_bytes)
        if not self.headers.get("Content-Type", "").startswith(("application/json", "text/event-stream")):
            self.headers.add("Content-Security-Policy", "sandbox")  # a page from upstream shares the console's origin

    async def write(self, data: bytes) -> None:
        """Raises ConnectionError if the client has gone or has stopped reading."""
        if self.stream is None:
            self.stream = web.StreamResponse(status=self.status, headers=self.headers)
            await self.stream.prepare(self._request)
        writer, transport = self._writer, self._transport
        if transport is None or transport.is_closing() or len(data) + transport.get_write_buffer_size() < _MAY_BLOCK:
            return await writer.write(data)
        try:
            for start in range(0, len(data), _MAY_BLOCK * 8):
                async with asyncio.timeout(self._patience):
                    await writer.write(data[start : start + _MAY_BLOCK * 8])
        except TimeoutError:
            transport.abort()
            raise ConnectionResetError from None

    async def finish(self, data: bytes) -> web.StreamResponse:
        if self.stream is None and len(data) < _MAY_BLOCK:
            return web.Response(body=data, status=self.status, headers=self.headers)
        if self.stream is None:
            self.headers["Content-Length"] = str(len(data))
        await self.write(data)
        assert self.stream is not None
        return self.stream

    def abort(self) -> None:
        """Makes a reply that is under way visibly incomplete."""
        if transport := self._request.transport:
            transport.close()

    @contextmanager
    def kept_alive(self, every: float, headers: Mapping[str, str]) -> Iterator[None]:
        """While a stream is held, comments keep proxies and clients from giving up on it."""

        async def keep() -> None:
            try:
                while True:
                    await asyncio.sleep(every)
                    if self.stream is None:
                        self.status = 200
                        self.headers.update({**headers, "Content-Type": "text/event-stream"})
                    await self.write(b": keep-alive\n\n")
            except ConnectionError:
                return

        keeper = asyncio.create_task(keep())
        try:
            yield
        finally:
            keeper.cancel()
