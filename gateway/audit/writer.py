"""Writes one process's chain of records. Everything here blocks, and one thread calls it."""

import os
import socket
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from typing import Any

from sqlalchemy import Connection, func, select

from gateway.audit.chain import START, Chain
from gateway.audit.database import Database, StoreError, insert_rows, locked, transaction
from gateway.audit.entry import Entry
from gateway.audit.events import append_event, last_event
from gateway.audit.schema import SEQUENCE_BITS, end_of, events, evidence, origin_of, records, texts, writers


class Writer:
    def __init__(self, database: Database, chain: Chain) -> None:
        self._database, self._chain = database, chain
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._held = ExitStack()
        self._connection: Connection | None = None
        self._file: int | None = None
        self._start_event: bytes | None = None
        self._position, self._hash = 0, START
        self._in_doubt = False

    def write(self, entries: Sequence[Entry], undelivered: Collection[str] = ()) -> None:
        """Commits the entries, or with none checks the connection. After a StoreError, the same call may be repeated.

        `undelivered` names stored records whose client got an error because the commit came too late.
        """
        was_connected = self._connection is not None
        try:
            self._attempt(entries, undelivered)
        except StoreError:
            if not was_connected:
                raise
            self._attempt(entries, undelivered)  # the connection may only have gone stale

    def close(self) -> None:
        """Notes the chain's end, so that a later cut shows even without saved heads."""
        with self._held:
            if self._connection is not None and self._start_event:
                with locked(self._connection):
                    self._note(self._connection, "stop", self._position, hash=self._hash.hex())

    def _attempt(self, entries: Sequence[Entry], undelivered: Collection[str]) -> None:
        try:
            connection = self._connection or self._connect()
            if entries:
                self._insert(connection, self._unwritten(connection, entries) if self._in_doubt else entries)
                self._in_doubt = False
            elif not undelivered:
                connection.execute(select(writers.c.origin).limit(1)).all()
            if undelivered:
                self._mark_undelivered(connection, undelivered)
            self._check_file()
        except Exception as error:
            self._in_doubt = True
            if self._connection is not None:
                self._connection.invalidate()
                self._connection = None
            self._held.__exit__(type(error), error, None)  # lets `Database.connect` translate the error
            raise

    def _connect(self) -> Connection:
        self._database.open(create=True)
        connection = self._connection = self._held.enter_context(self._database.connect())
        self._file = self._database.file_number()
        start = last_event(connection, events.c.kind == "start", events.c.position == origin_of(self._position))
        if not start or start.hash != self._start_event:  # a new or restored database
            self._start_event = None
        return connection

    def _check_file(self) -> None:
        if self._database.file_number() != self._file:
            self._database.close()
            raise StoreError(f"the audit log at {self._database.name} was moved or deleted")

    def _unwritten(self, connection: Connection, entries: Sequence[Entry]) -> list[Entry]:
        """A commit whose reply was lost may still have gone through."""
        if self._start_event:
            later = records.c.position.between(self._position + 1, end_of(origin_of(self._position)))
            newest = select(records.c.position, records.c.hash).where(later).order_by(records.c.position.desc())
            if head := connection.execute(newest.limit(1)).first():
                self._position, self._hash = head
        by_id = {entry.id: entry for entry in entries}
        written = set(connection.scalars(select(records.c.id).where(records.c.id.in_(by_id))))
        return [entry for name, entry in by_id.items() if name not in written]

    def _insert(self, connection: Connection, entries: Sequence[Entry]) -> None:
        if not self._start_event:
            self._start(connection)
        position, previous, link = self._position, self._hash, self._chain.link
        rows, numbers, words = [], [], []
        for entry in entries:
            position += 1
            previous = link(previous, position, entry.values)
            rows.append((position, previous, *entry.values))
            if entry.evidence:
                numbers.append((position, entry.evidence))
            if entry.text:
                words.append((position, entry.text))
        with transaction(connection):
            insert_rows(connection, records, rows)
            insert_rows(connection, evidence, numbers)
            insert_rows(connection, texts, words)
        self._position, self._hash = position, previous

    def _start(self, connection: Connection) -> None:
        with locked(connection):
            last = connection.scalar(select(func.max(events.c.position)).where(events.c.kind == "start"))
            origin = (last or 0) + (1 << SEQUENCE_BITS)
            connection.execute(writers.insert().values(origin=origin, cataloged=origin))
            start_event = self._note(connection, "start", origin, hash=START.hex())
        self._start_event, self._position, self._hash = start_event, origin, START

    def _mark_undelivered(self, connection: Connection, ids: Collection[str]) -> None:
        with locked(connection):
            for name, position in connection.execute(
                select(records.c.id, records.c.position).where(records.c.id.in_(ids))
            ).all():
                self._note(connection, "undelivered", position, id=name)

    def _note(self, connection: Connection, kind: str, position: int, **body: Any) -> bytes:
        return append_event(connection, self._chain, kind, self._name, position, **body)
