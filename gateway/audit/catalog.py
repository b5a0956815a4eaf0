"""Finds and counts records without an index for each filter.

Indexes would cost every commit a page write apiece, and still leave some combinations of filters to a full scan.
Instead, housekeeping packs each writer's records into segments, and numpy scans a million in tens of milliseconds.
Records too new to be in a segment are packed on the fly, so a scan sees every committed record.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, select

from gateway.audit.database import insert_rows, locked_politely, read_blobs, transaction
from gateway.audit.filters import Filter
from gateway.audit.schema import WORDS, end_of, evidence, origin_of, records, segment_columns, segments, writers
from gateway.audit.segment import BLOCK_BITS, COLUMNS, Segment, block_end, block_start, read_segment

Matches = Iterator[tuple[Segment, NDArray[np.bool_]]]

_MOST_AT_ONCE = 128
_HEADER = ("block", "last", "earliest", "latest", "pruned", "trimmed")
_HEADERS = select(*(segments.c[name] for name in _HEADER))


@contextmanager
def scan(connection: Connection, wanted: Filter, columns: Sequence[str] = ()) -> Iterator[Matches]:
    """Each segment that has a match, with its mask and the named columns, from the highest `latest` down."""
    with transaction(connection, snapshot=True):
        yield _matches(connection, wanted, columns)


def refresh(connection: Connection) -> None:
    """Packs the records that no segment holds yet."""
    for cataloged, head in _tails(connection):
        for first, last in _by_block(cataloged, head):
            segment = read_segment(connection, first, last)  # the slow part, so outside the lock
            size = evidence_bytes(connection, first, last)
            with locked_politely(connection):
                unchanged = (writers.c.origin == origin_of(head), writers.c.cataloged == first - 1)
                if not connection.execute(writers.update().where(*unchanged).values(cataloged=last)).rowcount:
                    break  # another process is at it
                if segment:
                    _add(connection, segment, size)


def forget(connection: Connection, through: int, count: int, freed: int) -> None:
    """Follows the removal of a block's first `count` records, and `freed` bytes of evidence. Needs `locked`."""
    block = through >> BLOCK_BITS
    smaller = segments.update().where(segments.c.block == block, segments.c.last > through)
    values = {"pruned": segments.c.pruned + count, "evidence_bytes": segments.c.evidence_bytes - freed}
    if not connection.execute(smaller.values(values)).rowcount:
        _delete(connection, block)


def stored_segments(connection: Connection) -> list[Segment]:
    """Without their columns."""
    return [Segment(*row) for row in connection.execute(_HEADERS)]


def agrees_with_records(connection: Connection, block: int) -> bool:
    """Whether a scan shows the truth about a block. A forged segment could otherwise hide a record."""
    with transaction(connection, snapshot=True):
        origin = origin_of(block_start(block))
        cataloged = connection.scalar(select(writers.c.cataloged).where(writers.c.origin == origin))
        if cataloged is None:
            return False
        true = read_segment(connection, block_start(block), min(cataloged, block_end(block)))
        stored = _stored(connection, block)
    if not stored or not true:
        return not stored and not true
    try:
        return _agree(stored, true)
    except (ValueError, TypeError, IndexError):  # not even a segment
        return False


def evidence_bytes(connection: Connection, first: int, last: int) -> int:
    total = select(func.sum(func.length(evidence.c.data))).where(evidence.c.position.between(first, last))
    return connection.scalar(total) or 0


def _matches(connection: Connection, wanted: Filter, columns: Sequence[str]) -> Matches:
    since = -np.inf if wanted.since is None else wanted.since
    until = np.inf if wanted.until is None else wanted.until
    found = [each for each in _all_segments(connection) if each.latest >= since and each.earliest < until]
    found.sort(key=lambda each: each.latest, reverse=True)
    size = 2
    while found:
        batch, found, size = found[:size], found[size:], min(8 * size, _MOST_AT_ONCE)
        masks: list[tuple[Segment, Any]] = [(each, True) for each in batch]
        # One column at a time, so that a segment without a match costs no further reading.
        for name, test in _tests(wanted):
            _load(connection, [each for each, _ in masks], [name])
            masks = [(each, both) for each, mask in masks if (both := mask & test(each)).any()]
        _load(connection, [each for each, _ in masks], ["position", *columns])
        for each, mask in masks:
            mask &= np.arange(len(each.packed["position"]) // 2) >= each.pruned
            if each.earliest < since or each.latest >= until:
                _load(connection, [each], ["time"])
                mask &= (each.numbers("time") >= since) & (each.numbers("time") < until)
            if mask.any():
                yield each, mask


def _tests(wanted: Filter) -> Iterator[tuple[str, Callable[[Segment], NDArray[np.bool_]]]]:
    score, above, below = wanted.score, wanted.above, wanted.below
    for name, word in wanted.words.items():
        yield name, methodcaller("equals", name, word)
    if above is not None:
        yield score, lambda segment: segment.numbers(score) > above
    if below is not None:
        yield score, lambda segment: segment.numbers(score) < below


def _all_segments(connection: Connection) -> list[Segment]:
    found = stored_segments(connection)
    for cataloged, head in _tails(connection):
        for first, last in _by_block(cataloged, head):
            if tail := read_segment(connection, first, last):
                found.append(tail)
    return found


def _tails(connection: Connection) -> list[tuple[int, int]]:
    """For each writer with records beyond its segments, where the segments end and where the records do."""
    newer = records.c.position.between(writers.c.cataloged + 1, end_of(writers.c.origin))
    head = select(func.max(records.c.position)).where(newer).scalar_subquery()
    return [(cataloged, head) for cataloged, head in connection.execute(select(writers.c.cataloged, head)) if head]


def _by_block(cataloged: int, head: int) -> Iterator[tuple[int, int]]:
    for block in range((cataloged + 1) >> BLOCK_BITS, (head >> BLOCK_BITS) + 1):
        yield max(cataloged + 1, block_start(block)), min(head, block_end(block))


def _load(connection: Connection, wanting: Sequence[Segment], names: Sequence[str]) -> None:
    for name in names:
        if by_block := {each.block: each for each in wanting if name not in each.packed}:
            query = select(segment_columns.c.block, segment_columns.c.data)
            query = query.where(segment_columns.c.name == name, segment_columns.c.block.in_(by_block))
            for block, data in read_blobs(connection, query):
                by_block[block].packed[name] = data


def _stored(connection: Connection, block: int) -> Segment | None:
    header = connection.execute(_HEADERS.where(segments.c.block == block)).first()
    if not header:
        return None
    segment = Segment(*header)
    _load(connection, [segment], COLUMNS)
    return segment


def _add(connection: Connection, segment: Segment, size: int) -> None:
    if begun := _stored(connection, segment.block):
        size += connection.scalar(select(segments.c.evidence_bytes).where(segments.c.block == begun.block)) or 0
        segment = begun.followed_by(segment)
        _delete(connection, segment.block)
    header = {name: getattr(segment, name) for name in _HEADER}
    connection.execute(segments.insert().values(**header, evidence_bytes=size))
    insert_rows(connection, segment_columns, [(name, segment.block, data) for name, data in segment.packed.items()])


def _delete(connection: Connection, block: int) -> None:
    connection.execute(segments.delete().where(segments.c.block == block))
    columns = segment_columns.delete().where(segment_columns.c.name.in_(COLUMNS))
    connection.execute(columns.where(segment_columns.c.block == block))


def _agree(stored: Segment, true: Segment) -> bool:
    if stored.last != true.last or stored.earliest > true.earliest or stored.latest < true.latest:
        return False
    if not stored.pruned:
        return stored.packed == true.packed
    return stored.packed.keys() == true.packed.keys() and all(
        _spelled(stored, name)[stored.pruned :] == _spelled(true, name) for name in COLUMNS
    )


def _spelled(segment: Segment, name: str) -> list[object]:
    if name == "position":
        return list(segment.positions())
    if name in WORDS:
        names, codes = segment.words(name)
        return [names[code] for code in codes]
    return list(segment.numbers(name).view("<u8"))  # as bits, since NaN is unequal to itself
