"""What `verify` finds."""

import msgspec

from gateway.audit.schema import writer_and_sequence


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


class Fault(Exception):
    """Ends the check of one chain."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def fault_at(position: int, name: str | None, kind: str, what: str) -> Fault:
    writer, sequence = writer_and_sequence(position)
    place = f"record {sequence} of writer {writer}"
    return Fault(Problem(kind, f"{name} ({place}) {what}" if name else f"{place} {what}", name, writer, sequence))


def missing(first: int, last: int, before: str | None, after: str | None) -> Fault:
    what = "is missing" if first == last else f"and the next {last - first} are missing"
    neighbours = [f"{word} {name}" for word, name in (("after", before), ("before", after)) if name]
    found = fault_at(first, None, "missing", ", ".join([what, *neighbours]))
    found.problem.id = after
    return found
