"""Reads a reply that is not a stream, in one pass over its logprobs where that can be done. No I/O."""

import re
from collections.abc import Callable

from gateway.proxy.apis.base import Reading
from gateway.proxy.events import Event

_ALTERNATIVES = re.compile(rb'"top_logprobs"\s*:\s*\[')


def read_plain(body: bytes, new_reading: Callable[[], Reading]) -> tuple[Reading, Event]:
    reading = new_reading()
    if reading.altered and reading.call.asked_k is None and reading.call.choices == 1:
        if event := _read_abridged(body, reading):
            return reading, event
        reading = new_reading()
    event = Event(b"", body)
    reading.read(event)
    return reading, event


def _read_abridged(body: bytes, reading: Reading) -> Event | None:
    """Forced logprobs are most of a reply, and parsing the rest would scan them only to find their end.

    So the reply is read without what lies between the first token's alternatives and the last's, which leaves a list
    of one token. If that list is still one JSON value with the cut put back, the cut held nothing else.
    """
    first = _ALTERNATIVES.search(body)
    if not first or (end := body.rfind(first[0])) == first.start():  # the legacy API has one list for all tokens
        return None
    start, whole = first.start(), memoryview(body)
    event = Event(b"", b"".join((whole[:start], whole[end:])))
    reading.read(event)
    draft = reading.drafts.get(0)
    return event if draft and not event.mended and draft.tokens.put_back(whole[start:end], first[0]) else None
