"""Walks every chain and names the first thing that is wrong in each.

It works in short snapshots, so it runs in constant memory beside traffic and pruning.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, Table, select

from gateway.audit import catalog
from gateway.audit.chain import START, Chain, digest, known_chains
from gateway.audit.config import AuditConfig
from gateway.audit.database import read_blobs, transaction
from gateway.audit.entry import from_json
from gateway.audit.heads import Head, Heads
from gateway.audit.schema import end_of, events, evidence, records, texts, writer_and_sequence
from gateway.audit.segment import BLOCK_BITS

_BATCH = 1000
_EVIDENCE_BATCH = 200
_TEXT_BATCH = 32


class Problem(msgspec.Struct):
    kind: str
    """`changed`, `missing`, `added`, `unknown_key`, `unkeyed` or `catalog`."""
    message: str
    id: str | None = None
    """The record at fault; for a missing one, the next that is there."""
    writer: int | None = None
    sequence: int | None = None


class Report(msgspec.Struct):
    ok: bool = True
    keyed: bool = False
    records: int = 0
    writers: int = 0
    events: int = 0
    pruned: int = 0
    erased: int = 0
    open_writers: int = 0
    """Running or killed, and without a saved head: their last records could be gone unnoticed."""
    problems: list[Problem] = []


class _Found(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


@dataclass
class _Writer:
    """What the events and the saved heads say of one chain."""

    origin: int
    chain: Chain
    cut: tuple[int, bytes]
    """The last pruned position, and its hash."""
    reached: int = 0
    hashes: dict[int, bytes] = field(default_factory=dict)
    stopped: int | None = None


def verify(
    connection: Connection, config: AuditConfig, heads: Heads | None = None, *, allow_unkeyed: bool = False
) -> Report:
    return _Walk(connection, config, heads or Heads(events=None, writers={}), allow_unkeyed).run()


class _Walk:
    def __init__(self, connection: Connection, config: AuditConfig, heads: Heads, allow_unkeyed: bool) -> None:
        self._connection, self._heads = connection, heads
        self._chains = known_chains(config)
        self._needs_key = bool(config.chain_key) and not allow_unkeyed
        self._report = Report(keyed=bool(config.chain_key))
        self._writers: list[_Writer] = []
        self._event_hash = START

    def run(self) -> Report:
        report = self._report
        try:
            self._read_events()
            self._check_saved_ends()
            for writer in list(self._writers):
                try:
                    self._check_writer(writer)
                except _Found as found:
                    if found.problem.writer is None:
                        raise
                    report.problems.append(found.problem)
            self._check_for_strays()
        except _Found as found:
            report.problems.append(found.problem)
        report.ok, report.writers = not report.problems, len(self._writers)
        report.pruned = sum(each.cut[0] - each.origin for each in self._writers)
        return report

    def _read_events(self) -> None:
        """Catches up with the events, which say where each chain of records starts and ends."""
        query = select(events).order_by(events.c.sequence).limit(_BATCH)
        later = query.where(events.c.sequence > self._report.events) if self._report.events else query
        while rows := self._connection.execute(later).all():
            for row in rows:
                self._check_event(row)
                self._note_event(row)
            later = query.where(events.c.sequence > self._report.events)

    def _check_event(self, row: Row[Any]) -> None:
        sequence, saved = self._report.events + 1, self._heads.events
        name = f"event {sequence}"
        if row.sequence != sequence:
            raise _Found(Problem("missing", f"{name} is missing", sequence=sequence))
        if row.key_id not in self._chains:
            fix = "set the key that wrote it as `audit.chain_key`, or list it in `audit.former_chain_keys`"
            raise _Found(Problem("unknown_key", f"{name} is hashed with another key; {fix}", sequence=sequence))
        if not row.key_id and self._needs_key:
            fix = "pass --allow-unkeyed only if the log is older than the key"
            raise _Found(
                Problem("unkeyed", f"{name} has no key, so anyone could have made it; {fix}", sequence=sequence)
            )
        if self._chains[row.key_id].link(self._event_hash, sequence, row[2:]) != row.hash:
            raise _Found(Problem("changed", f"{name} ({row.kind!r}) was changed", sequence=sequence))
        if saved and saved.sequence == sequence and saved.hash != row.hash.hex():
            raise _Found(Problem("changed", f"the events up to {name} are not the saved ones", sequence=sequence))
        self._report.events, self._event_hash = sequence, row.hash
        self._report.keyed &= bool(row.key_id)

    def _note_event(self, row: Row[Any]) -> None:
        number, _ = writer_and_sequence(row.position)
        if row.kind == "start" and number == len(self._writers) + 1:
            self._writers.append(_Writer(row.position, self._chains[row.key_id], (row.position, START)))
        elif row.kind == "start" or not 0 < number <= len(self._writers):
            raise _Found(Problem("added", f"event {row.sequence} names a writer out of turn", sequence=row.sequence))
        writer = self._writers[number - 1]
        writer.reached = max(writer.reached, row.position)
        if row.kind == "prune":
            writer.cut = row.position, bytes.fromhex(from_json(row.body)["hash"])
            if writer.hashes.get(row.position, writer.cut[1]) != writer.cut[1]:
                raise _at(row.position, None, "changed", "or an earlier one was changed before it was pruned")
        elif row.kind == "stop":
            writer.stopped, writer.hashes[row.position] = row.position, bytes.fromhex(from_json(row.body)["hash"])
        self._report.erased += row.kind == "erase"

    def _check_saved_ends(self) -> None:
        saved, sequence = self._heads.events, self._report.events + 1
        if saved and saved.sequence >= sequence:
            message = f"events {sequence} to {saved.sequence} are missing, or the heads are from another log"
            raise _Found(Problem("missing", message, sequence=sequence))
        for number, head in self._heads.writers.items():
            if not 0 < number <= len(self._writers):
                raise _Found(Problem("missing", f"writer {number} and all its records are missing", None, number, 1))
            self._expect(self._writers[number - 1], head)

    def _expect(self, writer: _Writer, head: Head) -> None:
        position = writer.origin + head.sequence
        writer.reached, writer.hashes[position] = max(writer.reached, position), bytes.fromhex(head.hash)

    def _check_writer(self, writer: _Writer) -> None:
        position, previous, name = writer.origin - 1, START, None
        first = None
        while True:
            with transaction(self._connection, snapshot=True):
                self._read_events()
                query = select(records).where(records.c.position.between(position + 1, end_of(writer.origin)))
                rows = self._connection.execute(query.order_by(records.c.position).limit(_BATCH)).all()
                if writer.cut[0] > position:
                    (position, previous), name = writer.cut, None
                first = first or position + 1
                self._check_records(writer, rows, position, previous, name)
                if rows:
                    self._check_attachments(rows)
                    position, previous, name = rows[-1][:3]
            self._report.records += len(rows)
            if len(rows) < _BATCH:
                break
        if position < writer.reached:
            raise _missing(position + 1, writer.reached, name, None)
        number, _ = writer_and_sequence(writer.origin)
        self._report.open_writers += writer.stopped is None and number not in self._heads.writers
        for block in range(first >> BLOCK_BITS, (position >> BLOCK_BITS) + 1):
            if not catalog.agrees_with_records(self._connection, block):
                message = "is intact, but the catalog behind `list` and the console misreports it or its neighbours"
                raise _at(max(first, block << BLOCK_BITS), None, "catalog", message)

    def _check_records(
        self, writer: _Writer, rows: Sequence[Sequence[Any]], position: int, previous: bytes, name: str | None
    ) -> None:
        link, last = writer.chain.link, writer.stopped or end_of(writer.origin)
        for row in rows:
            found, stored, values = row[0], row[1], row[2:]
            position += 1
            if found > position:
                raise _missing(position, found - 1, name, values[0])
            if found < position or found > last:
                raise _at(found, values[0], "added", "lies outside its writer's chain")
            previous, name = link(previous, position, values), values[0]
            if previous != stored:
                raise _at(position, name, "changed", "was changed")
            if writer.hashes.get(position, previous) != previous:
                raise _at(position, name, "changed", "or an earlier one was changed and the chain was hashed again")

    def _check_attachments(self, rows: Sequence[Row[Any]]) -> None:
        """Evidence may be gone, by `max_evidence`. Text may be gone only if it was erased."""
        first, last = rows[0].position, rows[-1].position
        self._attached(evidence, "evidence", rows, _EVIDENCE_BATCH)
        with_text = self._attached(texts, "text", rows, _TEXT_BATCH)
        erasures = select(events.c.position).where(events.c.kind == "erase", events.c.position.between(first, last))
        accounted = with_text | set(self._connection.scalars(erasures))
        column = records.c.keys().index("text_digest")
        for row in rows:
            if row[column] and row[0] not in accounted:
                raise _at(row.position, row.id, "changed", "lost its text without an erasure")

    def _attached(self, table: Table, kind: str, rows: Sequence[Row[Any]], step: int) -> set[int]:
        first, last = rows[0].position, rows[-1].position
        column = records.c.keys().index(f"{kind}_digest")
        present: set[int] = set()
        after = first - 1
        while True:
            query = select(table).where(table.c.position.between(after + 1, last)).order_by(table.c.position)
            blobs = read_blobs(self._connection, query.limit(step))
            for after, data in blobs:
                row = rows[after - first]
                if not isinstance(data, bytes) or digest(data) != row[column]:
                    raise _at(after, row.id, "changed", f"had its {kind} changed")
                present.add(after)
            if len(blobs) < step:
                return present

    def _check_for_strays(self) -> None:
        with transaction(self._connection, snapshot=True):
            self._read_events()
            first, last = (self._writers[0].origin, end_of(self._writers[-1].origin)) if self._writers else (0, -1)
            for outside in (records.c.position < first, records.c.position > last):
                query = select(records.c.position, records.c.id).where(outside).order_by(records.c.position)
                if stray := self._connection.execute(query.limit(1)).first():
                    raise _at(stray.position, stray.id, "added", "belongs to no writer that the events know")


def _at(position: int, name: str | None, kind: str, what: str) -> _Found:
    writer, sequence = writer_and_sequence(position)
    place = f"record {sequence} of writer {writer}"
    return _Found(Problem(kind, f"{name} ({place}) {what}" if name else f"{place} {what}", name, writer, sequence))


def _missing(first: int, last: int, before: str | None, after: str | None) -> _Found:
    what = "is missing" if first == last else f"and the next {last - first} are missing"
    neighbours = [f"{word} {name}" for word, name in (("after", before), ("before", after)) if name]
    found = _at(first, None, "missing", ", ".join([what, *neighbours]))
    found.problem.id = after
    return found
