"""Reads records back, each as the JSON object that `qualm audit export` prints."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, select, union

from detectors.errors import InputError
from detectors.lenient_json import restore
from gateway.audit.catalog import scan
from gateway.audit.database import read_blobs
from gateway.audit.entry import clean, from_json
from gateway.audit.events import ABOUT_A_RECORD
from gateway.audit.filters import Filter
from gateway.audit.schema import WITHHELD_IDS, events, evidence, records, texts, writer_and_sequence

Attach = tuple[Literal["text", "evidence"], ...]

FORMAT_VERSION = 1
_BATCH = 500
BULKY_BATCH = 32
_IDS_A_QUERY = 5000


class Stored(NamedTuple):
    position: int
    record: dict[str, Any]
    """The fields of `Record`, and `writer`, `sequence`, `hash`, `label`, `store_text`, `text_stored` and
    `undelivered`."""
    history: list[dict[str, Any]]
    """The events about it, oldest first."""
    text: dict[str, Any] | None
    """If asked for and kept: `messages`, `response`, `context`, `fields`, and `start`, `starts` and `ends` as in
    `Answer`."""
    evidence: bytes | None
    """If asked for and kept. `detectors.evidence.evidence_to_json` opens it."""


class Page(NamedTuple):
    records: list[Stored]
    cursor: str | None
    """Gives the next, older page. None on the last."""


def find(connection: Connection, record_id: str, *, attach: Attach = ()) -> Stored | None:
    found = fetch(connection, records.c.id == clean(record_id), attach=attach)
    return found[0] if found else None


def require(connection: Connection, record_id: str, *, attach: Attach = ()) -> Stored:
    found = find(connection, record_id, attach=attach)
    if not found:
        raise InputError(
            f"the log has no record {record_id[:80]!r}; it may have been pruned. `qualm audit list` has ids"
        )
    return found


def withheld_among(connection: Connection, ids: Sequence[str]) -> set[str]:
    """As they are stored; see `entry.clean`."""
    names, found = [*map(clean, set(ids))], set[str]()
    for start in range(0, len(names), _IDS_A_QUERY):
        some = names[start : start + _IDS_A_QUERY]
        columns = (records.c[name] for name in WITHHELD_IDS)
        found.update(connection.scalars(union(*(select(each).where(each.in_(some)) for each in columns))))
    return found


def page(
    connection: Connection, wanted: Filter, limit: int = 50, cursor: str | None = None, *, attach: Attach = ()
) -> Page:
    """The newest matches."""
    before = parse_cursor(cursor) if cursor else None
    if before and (wanted.until is None or wanted.until > before[0]):
        wanted = replace(wanted, until=math.nextafter(before[0], math.inf))
    newest: list[tuple[float, int]] = []
    with scan(connection, wanted, ["time"]) as matches:
        for segment, mask in matches:
            if len(newest) > limit and segment.latest < newest[-1][0]:
                break
            keys = zip(segment.numbers("time")[mask].tolist(), segment.positions()[mask].tolist(), strict=True)
            newest += (key for key in keys if not before or key < before)
            newest = sorted(newest, reverse=True)[: limit + 1]
    return page_of(connection, newest, limit, attach)


def page_of(connection: Connection, newest: Sequence[tuple[float, int]], limit: int, attach: Attach) -> Page:
    """From the times and positions of the newest matches, with one beyond the limit if there is one."""
    positions = [position for _, position in newest[:limit]]
    found = fetch(connection, records.c.position.in_(positions), attach=attach)
    found.sort(key=lambda each: (each.record["time"], each.position), reverse=True)
    return Page(found, "{!r}_{}".format(*newest[limit - 1]) if len(newest) > limit else None)


def stream(connection: Connection, *conditions: ColumnElement[bool], attach: Attach = ()) -> Iterator[Stored]:
    """Every match, oldest first, in constant memory and with no long transaction. It does not rely on the catalog."""
    after, newest = "", connection.scalar(select(func.max(records.c.id)))
    while newest is not None:
        query = select(records.c.id, records.c.position, records.c.text_digest)
        query = query.where(records.c.id > after, records.c.id <= newest, *conditions)
        rows = connection.execute(query.order_by(records.c.id).limit(_BATCH)).all()
        if not rows:
            return
        is_bulky = "evidence" in attach or ("text" in attach and any(row[2] for row in rows))
        step = BULKY_BATCH if is_bulky else _BATCH
        for start in range(0, len(rows), step):
            positions = [row[1] for row in rows[start : start + step]]
            yield from fetch(connection, records.c.position.in_(positions), attach=attach)
        after = rows[-1][0]


def fetch(connection: Connection, condition: ColumnElement[bool], *, attach: Attach = ()) -> list[Stored]:
    """The few records that meet a condition, by id."""
    query = select(records.c.position, records.c.hash, records.c.text_digest, records.c.store_text, records.c.body)
    rows = connection.execute(query.where(condition).order_by(records.c.id)).all()
    positions = [row[0] for row in rows]
    histories = _histories(connection, positions)
    words = _attached(connection, texts, [row[0] for row in rows if row[2]]) if "text" in attach else {}
    numbers = _attached(connection, evidence, positions) if "evidence" in attach else {}
    found = []
    for position, link, text_digest, store_text, body in rows:
        history = histories.get(position, [])
        record = {"version": FORMAT_VERSION, **from_json(body)}
        record["writer"], record["sequence"] = writer_and_sequence(position)
        record.update(hash=link.hex(), label=None, undelivered=False)
        record.update(store_text=store_text, text_stored=text_digest is not None)
        for event in history:
            if event["kind"] == "label":
                record["label"] = {name: value for name, value in event.items() if name != "kind"}
            elif event["kind"] == "erase":
                record["text_stored"] = False
            elif event["kind"] == "undelivered":
                record["undelivered"] = True
        text = _open_text(words[position]) if position in words else None
        found.append(Stored(position, record, history, text, numbers.get(position)))
    return found


def _open_text(data: bytes) -> dict[str, Any]:
    """The gateway stores text as it holds it, with a stand-in for each half of a surrogate pair."""
    text: dict[str, Any] = from_json(data if data.isascii() else restore(data))
    del text["salt"]
    return text


def _histories(connection: Connection, positions: Sequence[int]) -> dict[int, list[dict[str, Any]]]:
    histories: dict[int, list[dict[str, Any]]] = {}
    query = select(events).where(events.c.kind.in_(ABOUT_A_RECORD), events.c.position.in_(positions))
    for event in sorted(connection.execute(query)):
        details = {name: value for name, value in from_json(event.body).items() if name != "id"}
        told = {"kind": event.kind, "time": event.time, "author": event.author, **details}
        histories.setdefault(event.position, []).append(told)
    return histories


def _attached(connection: Connection, table: Table, positions: Sequence[int]) -> dict[int, bytes]:
    if not positions:
        return {}
    return {row[0]: row[1] for row in read_blobs(connection, select(table).where(table.c.position.in_(positions)))}


def parse_cursor(cursor: str) -> tuple[float, int]:
    time, _, position = cursor.partition("_")
    with suppress(ValueError):
        if math.isfinite(float(time)) and 0 <= int(position) < 1 << 63:
            return float(time), int(position)
    raise InputError("`cursor` must be one that an earlier page gave")
