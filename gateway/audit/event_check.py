"""Checks the chain of events, and learns from it and from saved heads where each chain of records starts and ends."""

from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, select

from gateway.audit.chain import START, Chain, known_chains
from gateway.audit.config import AuditConfig
from gateway.audit.entry import from_json
from gateway.audit.heads import Heads
from gateway.audit.report import Fault, Problem, fault_at
from gateway.audit.schema import events, writer_and_sequence

_BATCH = 1000


@dataclass
class WriterFacts:
    origin: int
    chain: Chain
    cut: tuple[int, bytes]
    """The last pruned position, and its hash."""
    reached: int = 0
    hashes: dict[int, bytes] = field(default_factory=dict)
    """What a stop or a saved head says of a position."""
    stopped: int | None = None

    def check_cut(self) -> None:
        position, link = self.cut
        if self.hashes.get(position, link) != link:
            raise fault_at(position, None, "changed", "or an earlier one was changed before it was pruned")


class EventCheck:
    def __init__(self, config: AuditConfig, heads: Heads, allow_unkeyed: bool) -> None:
        self.count = self.erasures = 0
        self.all_keyed = self._has_key = bool(config.chain_key)
        self.writers: list[WriterFacts] = []
        self._chains, self._heads, self._allow_unkeyed = known_chains(config), heads, allow_unkeyed
        self._hash = START

    def catch_up(self, connection: Connection) -> None:
        query = select(events).order_by(events.c.sequence).limit(_BATCH)
        while rows := connection.execute(query.where(events.c.sequence > self.count) if self.count else query).all():
            for row in rows:
                self._check(row)
                self._learn(row)

    def compare_with_heads(self) -> None:
        saved, sequence = self._heads.events, self.count + 1
        if saved and saved.sequence >= sequence:
            message = f"events {sequence} to {saved.sequence} are missing, or the heads are from another log"
            raise Fault(Problem("missing", message, sequence=sequence))
        for number, head in self._heads.writers.items():
            if not 0 < number <= len(self.writers):
                raise Fault(Problem("missing", f"writer {number} and all its records are missing", None, number, 1))
            writer = self.writers[number - 1]
            position = writer.origin + head.sequence
            writer.reached, writer.hashes[position] = max(writer.reached, position), bytes.fromhex(head.hash)
            writer.check_cut()

    def _check(self, row: Row[Any]) -> None:
        sequence, saved = self.count + 1, self._heads.events

        def fault(kind: str, what: str) -> Fault:
            return Fault(Problem(kind, f"event {sequence} {what}", sequence=sequence))

        if row.sequence != sequence:
            raise fault("missing", "is missing")
        if row.key_id not in self._chains:
            fix = "set the key that wrote it as `audit.chain_key`, or list it in `audit.former_chain_keys`"
            raise fault("unknown_key", f"is hashed with another key; {fix}")
        if self._has_key and not row.key_id:
            if not self._allow_unkeyed:
                fix = "pass --allow-unkeyed only if the log is older than the key"
                raise fault("unkeyed", f"has no key, so anyone could have made it; {fix}")
            if saved and saved.sequence < sequence:
                raise fault("unkeyed", "has no key and is newer than the saved heads, so anyone could have made it")
        if self._chains[row.key_id].link(self._hash, sequence, row[2:]) != row.hash:
            raise fault("changed", f"({row.kind!r}) was changed")
        if saved and saved.sequence == sequence and saved.hash != row.hash.hex():
            raise fault("changed", "or an earlier one is not what the saved heads say")
        self.count, self._hash = sequence, row.hash
        self.all_keyed &= bool(row.key_id)

    def _learn(self, row: Row[Any]) -> None:
        number, _ = writer_and_sequence(row.position)
        if row.kind == "start" and number == len(self.writers) + 1:
            self.writers.append(WriterFacts(row.position, self._chains[row.key_id], (row.position, START)))
        elif row.kind == "start" or not 0 < number <= len(self.writers):
            raise Fault(Problem("added", f"event {row.sequence} names a writer out of turn", sequence=row.sequence))
        writer = self.writers[number - 1]
        writer.reached = max(writer.reached, row.position)
        if row.kind == "prune":
            writer.cut = row.position, bytes.fromhex(from_json(row.body)["hash"])
            writer.check_cut()
        elif row.kind == "stop":
            writer.stopped, writer.hashes[row.position] = row.position, bytes.fromhex(from_json(row.body)["hash"])
        self.erasures += row.kind == "erase"
