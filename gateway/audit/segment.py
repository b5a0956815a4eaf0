"""The filterable columns of a few thousand records, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from gateway.audit.schema import SCORES, WORDS, records

BLOCK_BITS = 12
"""A segment holds the records whose positions differ only in this many low bits."""
COLUMNS = ("position", "time", *WORDS, *SCORES)

_decode_words = msgspec.msgpack.Decoder(tuple[list[str], bytes]).decode


@dataclass(slots=True)
class Segment:
    block: int
    last: int
    earliest: float
    latest: float
    pruned: int = 0
    trimmed: int = 0
    packed: dict[str, bytes] = field(default_factory=dict)

    def positions(self) -> NDArray[np.int64]:
        return np.frombuffer(self.packed["position"], "<u2").astype(np.int64) + block_start(self.block)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """`time`, or a score, which is NaN where a record lacks it."""
        return np.frombuffer(self.packed[name], "<f8")

    def words(self, name: str) -> tuple[list[str], NDArray[np.uint16]]:
        """The distinct values of one of `schema.WORDS`, and each record's index among them."""
        names, codes = _decode_words(self.packed[name])
        return names, np.frombuffer(codes, "<u2")

    def equals(self, name: str, word: str) -> NDArray[np.bool_]:
        names, codes = self.words(name)
        return np.equal(codes, names.index(word)) if word in names else np.zeros(len(codes), np.bool_)

    def followed_by(self, later: "Segment") -> "Segment":
        packed = {name: self.packed[name] + later.packed[name] for name in COLUMNS if name not in WORDS}
        for name in WORDS:
            (names, codes), (later_names, later_codes) = self.words(name), later.words(name)
            joined = {word: code for code, word in enumerate(dict.fromkeys(names + later_names))}
            recoded = np.array([joined[word] for word in later_names], "<u2")[later_codes]
            packed[name] = msgspec.msgpack.encode((list(joined), codes.tobytes() + recoded.tobytes()))
        earliest, latest = min(self.earliest, later.earliest), max(self.latest, later.latest)
        return replace(self, last=later.last, earliest=earliest, latest=latest, packed=packed)


def block_start(block: int) -> int:
    return block << BLOCK_BITS


def block_end(block: int) -> int:
    return block_start(block + 1) - 1


def read_segment(connection: Connection, first: int, last: int) -> Segment | None:
    """Packs the records between two positions of one block."""
    query = select(*(records.c[name] for name in COLUMNS)).where(records.c.position.between(first, last))
    rows = connection.execute(query.order_by(records.c.position)).all()
    if not rows:
        return None
    columns = dict(zip(COLUMNS, zip(*rows, strict=True), strict=True))
    packed = {name: _pack(name, values) for name, values in columns.items()}
    return Segment(first >> BLOCK_BITS, rows[-1][0], min(columns["time"]), max(columns["time"]), packed=packed)


def _pack(name: str, values: Sequence[Any]) -> bytes:
    if name == "position":
        return (np.array(values, np.int64) & block_end(0)).astype("<u2").tobytes()
    if name in WORDS:
        codes = {word: code for code, word in enumerate(dict.fromkeys(values))}
        return msgspec.msgpack.encode((list(codes), np.fromiter(map(codes.get, values), "<u2").tobytes()))
    return np.array(values, "<f8").tobytes()
