"""The three ways in which something leaves the log: pruning by age, trimming evidence, and erasing a text."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func, select

from detectors.errors import InputError
from gateway.audit import catalog
from gateway.audit.chain import START, Chain
from gateway.audit.database import flush_journal, locked, locked_politely
from gateway.audit.entry import from_json
from gateway.audit.events import append_event, has_event, last_event
from gateway.audit.queries import require
from gateway.audit.schema import end_of, events, evidence, origin_of, records, segments, texts, writer_and_sequence
from gateway.audit.segment import BLOCK_BITS, block_start

_RECORDS_A_STEP = 1024
_BYTES_A_STEP = 4 << 20
_SEGMENTS_A_TRIM = 4
_TIME_IN_ID = len("unc_") + 12


def prune(
    connection: Connection, chain: Chain, before: float, author: str, known: Mapping[str, Chain] | None
) -> Iterator[int]:
    """Removes the start of each chain, up to its first record that is not older than `before`, and yields the counts.

    Each step is a short transaction, and leaves the log verifiable. With `known`, a step's last record must check out
    under one of those chains; otherwise whoever can write to the database could backdate records and have the gateway
    vouch for their removal.
    """
    catalog.refresh(connection)
    held: set[int] = set()
    forged = []
    for segment in sorted(catalog.stored_segments(connection), key=lambda each: each.block):
        origin = origin_of(segment.last)
        while origin not in held:
            if segment.earliest >= before:
                held.add(origin)
                break
            with locked_politely(connection):
                rows, is_last = _next_step(connection, block_start(segment.block), segment.last, before)
                if rows and known is not None and not _is_genuine(connection, rows[-1].position, known):
                    forged.append(rows[-1].position)
                    rows, is_last = [], True
                if rows:
                    _remove(connection, chain, rows, author, before)
            yield len(rows)
            if is_last:
                held.add(origin)
            elif not rows or rows[-1].position == segment.last:
                break
    if forged:
        writer, sequence = writer_and_sequence(forged[0])
        raise InputError(
            f"pruning stopped at record {sequence} of writer {writer}, which does not match its hash under any "
            "configured key. Run `qualm audit verify`; `qualm audit prune --force` removes it regardless"
        )


def trim_evidence(connection: Connection, limit: int) -> Iterator[int]:
    """Drops the oldest unlabelled evidence until what is cataloged fits the limit, and yields the bytes freed."""
    while _excess(connection, limit) > 0:
        with locked_politely(connection):
            freed = _trim_step(connection, min(_excess(connection, limit), _BYTES_A_STEP))
        if freed is None:
            return
        yield freed


def erase_text(connection: Connection, chain: Chain, record_id: str, author: str) -> bool:
    """Whether there was text to erase."""
    with locked(connection):
        position = require(connection, record_id).position
        erased = connection.execute(texts.delete().where(texts.c.position == position)).rowcount > 0
        if erased:
            append_event(connection, chain, "erase", author, position, id=record_id)
    if not flush_journal(connection):
        raise InputError(
            "the text is erased, but SQLite's files keep a copy while another program, such as a backup, reads them; "
            "run this again when that has ended"
        )
    return erased


def others_with_text(connection: Connection, record_id: str) -> Sequence[str]:
    """The records of the same call, which hold the same prompt. None of their ids is older than the call's."""
    call = require(connection, record_id).record["request_id"]
    query = select(records.c.id).join_from(records, texts, records.c.position == texts.c.position)
    since_the_call = records.c.id >= call[:_TIME_IN_ID]
    query = query.where(since_the_call, records.c.id != record_id, records.c.body.contains(call, autoescape=True))
    return connection.scalars(query.order_by(records.c.id)).all()


def _next_step(connection: Connection, first: int, last: int, before: float) -> tuple[list[Row[Any]], bool]:
    """The next records to remove, and whether a younger one follows them."""
    sizes = [
        func.coalesce(
            select(func.length(table.c.data)).where(table.c.position == records.c.position).scalar_subquery(), 0
        )
        for table in (evidence, texts)
    ]
    query = select(records.c.position, records.c.time, sizes[0].label("evidence"), sizes[1].label("text"))
    query = query.where(records.c.position.between(first, last)).order_by(records.c.position)
    rows: list[Any] = []
    size = 0
    for row in connection.execute(query.limit(_RECORDS_A_STEP)).all():
        if row[1] >= before:
            return rows, True
        rows.append(row)
        size += row[2] + row[3]
        if size > _BYTES_A_STEP:
            break
    return rows, False


def _is_genuine(connection: Connection, position: int, known: Mapping[str, Chain]) -> bool:
    origin = origin_of(position)
    start = last_event(connection, events.c.kind == "start", events.c.position == origin)
    previous = connection.scalar(select(records.c.hash).where(records.c.position == position - 1))
    if previous is None:
        cut = last_event(connection, events.c.kind == "prune", events.c.position.between(origin, end_of(origin)))
        previous = bytes.fromhex(from_json(cut.body)["hash"]) if cut else START
    row = connection.execute(select(records).where(records.c.position == position)).one()
    return bool(start and start.key_id in known and known[start.key_id].link(previous, position, row[2:]) == row.hash)


def _remove(connection: Connection, chain: Chain, rows: list[Row[Any]], author: str, before: float) -> None:
    first, last = rows[0].position, rows[-1].position
    link = connection.execute(select(records.c.hash).where(records.c.position == last)).scalar_one()
    for table in (records, evidence, texts):
        connection.execute(table.delete().where(table.c.position.between(first, last)))
    catalog.forget(connection, last, len(rows), sum(row.evidence for row in rows))
    append_event(connection, chain, "prune", author, last, hash=link.hex(), before=before)


def _excess(connection: Connection, limit: int) -> int:
    return int(connection.scalar(select(func.sum(segments.c.evidence_bytes))) or 0) - limit


def _trim_step(connection: Connection, excess: int) -> int | None:
    """None when only labelled evidence is left. Several segments take part, since writers overlap in time."""
    oldest = select(segments).where(segments.c.trimmed < segments.c.last).order_by(segments.c.earliest)
    queues = []
    for segment in connection.execute(oldest.limit(_SEGMENTS_A_TRIM)).all():
        first = max(segment.trimmed + 1, block_start(segment.block))
        query = (
            select(records.c.time, evidence.c.position, func.length(evidence.c.data))
            .join_from(evidence, records, records.c.position == evidence.c.position)
            .where(evidence.c.position.between(first, segment.last), _is_unlabelled())
        )
        rows = connection.execute(query.order_by(evidence.c.position).limit(_RECORDS_A_STEP)).all()
        if not rows:
            connection.execute(segments.update().where(segments.c.block == segment.block).values(trimmed=segment.last))
            return 0
        queues.append(rows)
    if not queues:
        return None
    ends = {rows[-1][1] for rows in queues}
    freed: Counter[int] = Counter()
    through = {}
    for _, position, size in heapq.merge(*queues):
        if freed.total() >= excess:
            break
        freed[position >> BLOCK_BITS] += size
        through[position >> BLOCK_BITS] = position
        if position in ends:  # what follows in that segment may be older than the rest
            break
    for block, position in through.items():
        doomed = evidence.c.position.between(block_start(block), position)
        connection.execute(evidence.delete().where(doomed, _is_unlabelled()))
        smaller = {"trimmed": position, "evidence_bytes": segments.c.evidence_bytes - freed[block]}
        connection.execute(segments.update().where(segments.c.block == block).values(smaller))
    return freed.total()


def _is_unlabelled() -> ColumnElement[bool]:
    return ~has_event(evidence.c.position, "label", "draw")
