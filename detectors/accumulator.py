"""Reads `logprobs` values, in every shape that providers send, into arrays."""

import codecs
import struct
from itertools import chain

import msgspec
import numpy as np
from msgspec import Raw, Struct

from detectors.logprobs import FLOOR, RARE, UNLISTED, Floats, Logprobs

_BATCH_BYTES = 20_480
"""Parsing and numpy are several times cheaper a token in batches. This bounds the JSON that waits for one."""
_HUGE_BYTES = 8 << 20
"""msgspec holds the interpreter's lock throughout a call, so a larger value is parsed in slices."""
_SLICE_TOKENS = 256
_NO_ROWS = np.empty((0, 0))


class _Alternative(Struct, gc=False):
    logprob: float | None = None


class _Entry(Struct, gc=False):
    token: str
    logprob: float | None = None
    bytes: Raw = Raw()
    top_logprobs: list[_Alternative] | None = None


class _Listing(Struct, gc=False):
    """Chat's entries, or the parallel arrays of the legacy API, which Together also puts in chat choices."""

    content: list[_Entry] | None = None
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class _Unread(Struct, gc=False):
    content: list[Raw]


_decode = msgspec.json.Decoder(_Listing | list[_Entry] | None).decode
_decode_unread = msgspec.json.Decoder(_Unread | list[Raw]).decode
_decode_bytes = msgspec.json.Decoder(list[int] | None).decode
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Accumulator:
    """Collects one answer's tokens as they arrive, and keeps `k` ranks of each (all of them if None)."""

    __slots__ = ("_chosen", "_k", "_top", "_utf8", "_waiting", "_waiting_bytes", "malformed", "pieces")

    def __init__(self, k: int | None = None) -> None:
        self.pieces: list[str] = []
        """Each token's text. A character split over tokens belongs to the last of them."""
        self.malformed = False
        self._k = k
        self._chosen: list[float | None] = []
        self._top: Floats = _NO_ROWS
        self._waiting: list[Raw] = []
        self._waiting_bytes = 0
        self._utf8: codecs.IncrementalDecoder | None = None

    def __len__(self) -> int:
        if self._waiting:
            self._read_waiting()
        return len(self.pieces)

    def add(self, logprobs: Raw) -> None:
        """Takes the JSON text of one `logprobs` value."""
        if len(logprobs) > _HUGE_BYTES and (slices := _slices(logprobs)):
            for each in slices:
                self._waiting.append(Raw(b"[%b]" % b",".join(each)))
                self._read_waiting()
            return
        self._waiting.append(logprobs)
        self._waiting_bytes += len(logprobs)
        if self._waiting_bytes > _BATCH_BYTES:
            self._read_waiting()

    def put_back(self, cut: memoryview, before: bytes) -> bool:
        """Restores what was cut out of the only value given. Says whether that made a value of readable tokens."""
        if self.pieces or len(self._waiting) != 1:
            return False
        head, found, tail = bytes(self._waiting.pop()).partition(before)
        self.add(Raw(b"".join((head, cut, found, tail))))
        return bool(found and len(self)) and not self.malformed

    def logprobs(self, tokens: slice = slice(None)) -> Logprobs | None:
        """None if there are no such tokens, or some could not be read."""
        count = len(self)
        listed = self._chosen[tokens]
        if self.malformed or not listed:
            return None
        chosen, top = np.array(listed, np.float64), self._top[:count][tokens]
        if None in listed or min(listed) <= FLOOR:  # type: ignore[type-var, operator]
            if not (chosen > FLOOR).any() and not (top > FLOOR).any():
                self.malformed = True
                return None
            chosen = np.where(chosen > FLOOR, chosen, _highest_unlisted(top))
        likeliest = top[:, 0].tolist() if top.shape[1] else [0.0]
        if max(likeliest) > 1:  # logits, perhaps: still absurd as logprobs, but no longer enough to overflow
            top = np.minimum(top, 1.0)
        if min(likeliest) <= FLOOR:
            # A token without a list still tells of itself, unless it is 0: a draft model's way of saying nothing.
            top = top.copy()
            top[:, 0] = np.where((top[:, 0] > FLOOR) | (chosen == 0), top[:, 0], chosen)
        return Logprobs(chosen, top)

    def _read_waiting(self) -> None:
        try:
            entries, widths, alternatives = _read(self._waiting)
            if entries:
                rows, count = _ranks(widths, alternatives, self._k), len(self._chosen)
                self._top = _appended(self._top, count, rows) if count else rows
                self.pieces += self._spell(entries)
                self._chosen += [entry.logprob for entry in entries]
        except (ValueError, RecursionError):
            self.malformed = True
        self._waiting.clear()
        self._waiting_bytes = 0

    def _spell(self, entries: list[_Entry]) -> list[str]:
        pieces = [entry.token for entry in entries]
        joined = "".join(pieces)
        if all(pieces) and "\ufffd" not in joined and "\\x" not in joined and "token_id:" not in joined:
            return pieces
        self._utf8 = utf8 = self._utf8 or _Utf8Decoder("replace")
        listed = [_decode_bytes(entry.bytes) if entry.bytes else None for entry in entries]
        return [utf8.decode(bytes(data)) if data else piece for piece, data in zip(pieces, listed, strict=True)]


def _slices(logprobs: Raw) -> list[list[Raw]]:
    """Empty unless the value lists its tokens one by one."""
    try:
        listing = _decode_unread(logprobs)
    except ValueError:
        return []
    entries = listing if isinstance(listing, list) else listing.content
    return [entries[start : start + _SLICE_TOKENS] for start in range(0, len(entries), _SLICE_TOKENS)]


def _read(values: list[Raw]) -> tuple[list[_Entry], list[int], list[float | None]]:
    """The tokens, how many alternatives each lists, and the logprobs of all those in one row."""
    entries: list[_Entry] = []
    maps: list[dict[str, float | None]] = []
    for listing in map(_decode, values):
        if not isinstance(listing, _Listing):
            entries += listing or ()
        elif listing.content or not listing.tokens:
            entries += listing.content or ()
        else:
            tops = listing.top_logprobs or [None] * len(listing.tokens)
            for token, logprob, top in zip(listing.tokens, listing.token_logprobs or (), tops, strict=True):
                entries.append(_Entry(token, logprob))
                maps.append(top or {})
    if len(maps) == len(entries):
        return entries, list(map(len, maps)), list(chain.from_iterable(map(dict.values, maps)))
    if maps:
        raise ValueError("two shapes in one answer")
    lists = [entry.top_logprobs or () for entry in entries]
    return entries, list(map(len, lists)), [each.logprob for listed in lists for each in listed]


def _ranks(widths: list[int], values: list[float | None], k: int | None) -> Floats:
    width, listed = max(widths), np.fmax(_floats(values), UNLISTED)
    if len(values) == width * len(widths):
        top = listed.reshape(len(widths), width)
    else:
        top = np.full((len(widths), width), UNLISTED)
        top[np.arange(width) < np.c_[widths]] = listed
    top.sort()
    return top[:, ::-1][:, :k].copy()


def _floats(values: list[float | None]) -> Floats:
    """With NaN for None. `struct` is three times as fast as numpy at this."""
    try:
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))
    except struct.error:
        return np.array(values, np.float64)


def _appended(top: Floats, count: int, rows: Floats) -> Floats:
    """`top` with `rows` after its first `count`. It grows with room to spare, and to the widest list."""
    end, width = count + len(rows), rows.shape[1]
    if end > len(top) or width > top.shape[1]:
        grown = np.full((end + end // 8, max(width, top.shape[1])), UNLISTED)
        grown[:count, : top.shape[1]] = top[:count]
        top = grown
    top[count:end, :width] = rows
    return top


def _highest_unlisted(top: Floats) -> Floats:
    """A floor on a chosen token means "below the listed ones": at most the last of them, and the mass they leave."""
    lowest = np.where(top > FLOOR, top, 0.0).min(axis=1, initial=0.0)
    left = np.maximum(np.log(np.maximum(1 - np.exp(np.minimum(top, 0)).sum(axis=1), 1e-9)), RARE)
    return np.where((top > FLOOR).any(axis=1), np.minimum(lowest, left), RARE)
