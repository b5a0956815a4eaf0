"""Walks every chain of records and names the first thing that is wrong in each.

It works in short snapshots, so it runs in constant memory beside traffic and pruning.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, Table, select

from gateway.audit import catalog
from gateway.audit.chain import START, digest
from gateway.audit.config import AuditConfig
from gateway.audit.database import read_blobs, transaction
from gateway.audit.event_check import EventCheck, WriterFacts
from gateway.audit.heads import Heads
from gateway.audit.report import Fault, Report, fault_at, missing
from gateway.audit.schema import end_of, events, evidence, records, texts, writer_and_sequence
from gateway.audit.segment import BLOCK_BITS, block_start

_BATCH = 1000
_EVIDENCE_BATCH = 200
_TEXT_BATCH = 32


def verify(
    connection: Connection, config: AuditConfig, heads: Heads | None = None, *, allow_unkeyed: bool = False
) -> Report:
    heads = heads or Heads(events=None, writers={})
    report, known = Report(), EventCheck(config, heads, allow_unkeyed)
    try:
        known.catch_up(connection)
        known.compare_with_heads()
        blocks: set[int] = set()
        for number, writer in enumerate(list(known.writers), 1):
            report.open_writers += writer.stopped is None and number not in heads.writers
            try:
                blocks.update(_check_chain(connection, known, writer, report))
            except Fault as fault:
                if fault.problem.writer is None:  # in the events, on which every other chain rests
                    raise
                report.problems.append(fault.problem)
        _check_for_strays(connection, known)
        _check_catalog(connection, blocks, {problem.writer for problem in report.problems})
    except Fault as fault:
        report.problems.append(fault.problem)
    report.ok, report.keyed, report.writers = not report.problems, known.all_keyed, len(known.writers)
    report.events, report.erased = known.count, known.erasures
    report.pruned = sum(each.cut[0] - each.origin for each in known.writers)
    return report


def _check_chain(connection: Connection, known: EventCheck, writer: WriterFacts, report: Report) -> range:
    """Returns the blocks that its records lie in."""
    position, previous, name = writer.origin - 1, START, None
    while True:
        with transaction(connection, snapshot=True):
            known.catch_up(connection)
            query = select(records).where(records.c.position.between(position + 1, end_of(writer.origin)))
            rows = connection.execute(query.order_by(records.c.position).limit(_BATCH)).all()
            if writer.cut[0] > position:
                (position, previous), name = writer.cut, None
            if rows:
                _check_records(writer, rows, position, previous, name)
                _check_attachments(connection, rows)
                position, previous, name = rows[-1][:3]
        report.records += len(rows)
        if len(rows) < _BATCH:
            break
    if position < writer.reached:
        raise missing(position + 1, writer.reached, name, None)
    return range((writer.cut[0] + 1) >> BLOCK_BITS, (position >> BLOCK_BITS) + 1)


def _check_records(
    writer: WriterFacts, rows: Sequence[Sequence[Any]], position: int, previous: bytes, name: str | None
) -> None:
    link, last = writer.chain.link, writer.stopped or end_of(writer.origin)
    for row in rows:
        found, stored, values = row[0], row[1], row[2:]
        position += 1
        if found > position:
            raise missing(position, found - 1, name, values[0])
        if found < position or found > last:
            raise fault_at(found, values[0], "added", "lies outside its writer's chain")
        previous, name = link(previous, position, values), values[0]
        if previous != stored:
            raise fault_at(position, name, "changed", "was changed")
        if writer.hashes.get(position, previous) != previous:
            raise fault_at(position, name, "changed", "or an earlier one was changed and the chain was hashed again")


def _check_attachments(connection: Connection, rows: Sequence[Row[Any]]) -> None:
    """Evidence may be gone, by `max_evidence`. Text may be gone only if it was erased."""
    first, last = rows[0].position, rows[-1].position
    _check_digests(connection, evidence, "evidence", rows, _EVIDENCE_BATCH)
    with_text = _check_digests(connection, texts, "text", rows, _TEXT_BATCH)
    erasures = select(events.c.position).where(events.c.kind == "erase", events.c.position.between(first, last))
    erased = set(connection.scalars(erasures))
    column = records.c.keys().index("text_digest")
    for row in rows:
        if row[column] and (row[0] in with_text) == (row[0] in erased):
            what = "has its text back after an erasure" if row[0] in erased else "lost its text without an erasure"
            raise fault_at(row.position, row.id, "changed", what)


def _check_digests(connection: Connection, table: Table, kind: str, rows: Sequence[Row[Any]], step: int) -> set[int]:
    """Returns the positions that have an entry in the table."""
    first, last = rows[0].position, rows[-1].position
    column = records.c.keys().index(f"{kind}_digest")
    present: set[int] = set()
    after = first - 1
    while True:
        query = select(table).where(table.c.position.between(after + 1, last)).order_by(table.c.position)
        blobs = read_blobs(connection, query.limit(step))
        for after, data in blobs:
            row = rows[after - first]
            if not isinstance(data, bytes) or digest(data) != row[column]:
                raise fault_at(after, row.id, "changed", f"had its {kind} changed")
            present.add(after)
        if len(blobs) < step:
            return present


def _check_for_strays(connection: Connection, known: EventCheck) -> None:
    with transaction(connection, snapshot=True):
        known.catch_up(connection)
        first, last = (known.writers[0].origin, end_of(known.writers[-1].origin)) if known.writers else (0, -1)
        for outside in (records.c.position < first, records.c.position > last):
            query = select(records.c.position, records.c.id).where(outside).order_by(records.c.position)
            if stray := connection.execute(query.limit(1)).first():
                raise fault_at(stray.position, stray.id, "added", "belongs to no writer that the events know")


def _check_catalog(connection: Connection, blocks: set[int], at_fault: set[int | None]) -> None:
    """A segment could hide records, or count some that never were."""
    for block in sorted(blocks | {each.block for each in catalog.stored_segments(connection)}):
        writer, _ = writer_and_sequence(block_start(block))
        if writer not in at_fault and not catalog.agrees_with_records(connection, block):
            what = "or a neighbour is misreported by the catalog behind `list` and the console"
            raise fault_at(block_start(block) + 1, None, "catalog", what)
