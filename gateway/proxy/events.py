"""Server-sent events: cutting a byte stream into them, editing their JSON, and writing them back. No I/O."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from detectors.lenient_json import mend, restore
from gateway.errors import ApiError

T = TypeVar("T")
Json = dict[str, Any]

DATA = b"data: "
_CR, _LF = 13, 10
_LOGPROBS_KEY = re.compile(rb'"logprobs"\s*:\s*')
_decode_object = msgspec.json.Decoder(Json).decode
_encode = msgspec.json.Encoder().encode


class Event(Struct, gc=False):
    """One event, or with an empty `head` a whole JSON body. It goes out as it came unless it is edited."""

    head: bytes
    """The lines before the data, and `data: ` if there is any."""
    data: bytes = b""
    edited: Json | None = None
    mended: bool = False

    def decode(self, decode: Callable[[bytes], T]) -> T:
        """Raises ValueError if the data is not JSON of the decoder's type."""
        try:
            return decode(self.data)
        except RecursionError:
            raise ValueError("nested too deeply") from None
        except ValueError:
            if self.mended:
                raise
        mended = Event(self.head, mend(self.data), mended=True)
        decoded = mended.decode(decode)
        self.data, self.mended = mended.data, True
        return decoded

    def edit(self) -> Json:
        """The data as a dict. What is changed in it goes out."""
        if self.edited is None:
            self.edited = self.decode(_decode_object)
        return self.edited

    def rewrite_logprobs(self, values: Iterable[Raw], rewrite: Callable[[Raw], bytes]) -> None:
        """Splices over `logprobs` values, given in document order. They are most of a reply, so none is copied."""
        data, position = self.data, 0
        kept: list[bytes] = []
        for value in values:
            key = _LOGPROBS_KEY.search(data, position)
            while key and not data.startswith(value, key.end()):
                key = _LOGPROBS_KEY.search(data, key.end())
            if key:
                kept += (data[position : key.end()], rewrite(value))
                position = key.end() + len(value)
        kept.append(data[position:])
        self.data = b"".join(kept)

    def encode(self) -> bytes:
        data = self.data if self.edited is None else _encode(self.edited)
        if self.mended:
            data = restore(data)
        return b"%b%b\n\n" % (self.head, data) if self.head else data


def new_event(document: Json, name: str | None = None) -> Event:
    return Event(b"event: %b\n%b" % (name.encode(), DATA) if name else DATA, edited=document)


class Splitter:
    """Cuts a stream into events, wherever its reads happen to end."""

    __slots__ = ("_after_cr", "_longest", "_rest", "_room")

    def __init__(self, longest: int, total: int) -> None:
        self._longest, self._room = longest, total
        self._rest = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[Event]:
        self._room -= len(chunk)
        if self._room < 0:
            raise too_large("limits.stream_bytes")
        if self._after_cr or _CR in chunk:
            chunk = self._without_cr(chunk)
        if chunk[:6] == DATA and chunk[chunk.find(_LF) :] == b"\n\n" and not self._rest:  # most reads: one whole event
            return [Event(DATA, chunk[6:-2])]
        if rest := self._rest:
            searched = len(rest) - 1
            rest += chunk
            if _LF not in chunk or rest.find(b"\n\n", searched) < 0:
                if len(rest) > self._longest:
                    raise too_large("limits.event_bytes")
                return []
            chunk = bytes(rest)
            rest.clear()
        frames, start, position = [], 0, 0
        while position := chunk.find(_LF, position) + 1:  # one byte is found many times faster than two
            if chunk.startswith(b"\n", position):
                frames.append(chunk[start : position - 1])
                start = position = position + 1
        rest += chunk[start:]
        return list(map(_parse, filter(None, frames)))

    def close(self) -> list[Event]:
        """The last event, if the upstream left off its blank line. One that was cut short is dropped."""
        events = self.feed(b"\n\n")
        try:
            return [event for event in events if event.data == b"[DONE]" or event.decode(_decode_object)]
        except ValueError:
            return []

    def _without_cr(self, chunk: bytes) -> bytes:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def too_large(limit: str) -> ApiError:
    return ApiError(502, "upstream_reply_too_large", f"The upstream's reply is larger than the gateway's `{limit}`.")


def _parse(frame: bytes) -> Event:
    last_line = frame.rfind(_LF) + 1
    if frame.startswith(DATA, last_line) and (not last_line or frame.find(b"data", 0, last_line) < 0):
        return Event(frame[: last_line + 6], frame[last_line + 6 :])
    lines = frame.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    data = [line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:")]
    others = [line for line in lines if not line.startswith(b"data:")]
    return Event(b"\n".join([*others, DATA]), b" ".join(data)) if data else Event(frame)
