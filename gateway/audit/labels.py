"""Labels, and the random sample whose labels alone can certify a threshold.

A label says `sampled_at_random` only if the log itself drew the record. A drawn record stays due until somebody labels
or skips it, so that asking again gives no choice of records.
"""

import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, FromClause, exists, func, select, tuple_

from detectors.errors import InputError
from gateway.audit.catalog import scan
from gateway.audit.chain import Chain
from gateway.audit.database import locked
from gateway.audit.entry import clean
from gateway.audit.events import append_event, has_event
from gateway.audit.filters import Filter
from gateway.audit.queries import BULKY_BATCH, Attach, Page, Stored, fetch, page_of, parse_cursor, require
from gateway.audit.schema import events, records

_ON_RECORD = records.c.position == events.c.position


class LabelCounts(NamedTuple):
    labelled: int
    hallucinated: int
    sampled_at_random: int
    skipped: int
    """Drawn and left without a label. Skipping the hard cases biases the sample."""


def add_label(
    connection: Connection, chain: Chain, record_id: str, hallucinated: bool, author: str, *, by_admin: bool = False
) -> dict[str, Any]:
    """Returns the label that now counts: an admin's outranks a client's, and else the later one.

    An admin's label on a drawn record is part of the random sample, through whichever route it came.
    """
    with locked(connection):
        stored = require(connection, record_id)
        drawn = any(event["kind"] == "draw" for event in stored.history)
        label = {"hallucinated": hallucinated, "by_admin": by_admin, "sampled_at_random": by_admin and drawn}
        current = stored.record["label"]
        kind = "feedback" if current and current["by_admin"] and not by_admin else "label"
        said = [event for event in stored.history if event["kind"] == kind]
        repeated = said and (label | {"author": clean(author)}).items() <= said[-1].items()
        if not repeated:
            append_event(connection, chain, kind, author, stored.position, id=record_id, **label)
    counting: dict[str, Any] = require(connection, record_id).record["label"]
    return counting


def draw(connection: Connection, chain: Chain, model: str, author: str, *, with_text: bool = True) -> Stored | None:
    """The next record of a model's random sample, with its text and evidence. None if all have been drawn.

    Each scored, answered record whose evidence has not been trimmed is equally likely, whatever its score, action or
    earlier labels. `with_text` narrows that to records written under `store_text: all`, and never to those kept
    because they were withheld.
    """
    position = _due(connection, model, author)
    if position is None:
        wanted = Filter(model=model, outcome="answered", status="scored", store_text="all" if with_text else None)
        position = _pick(connection, wanted)
        if position is None:
            return None
        with locked(connection):
            record_id = connection.scalar(select(records.c.id).where(records.c.position == position))
            append_event(connection, chain, "draw", author, position, id=record_id)
    return next(iter(fetch(connection, records.c.position == position, attach=("text", "evidence"))), None)


def skip(connection: Connection, chain: Chain, record_id: str, author: str) -> None:
    """Gives up on a drawn record that cannot be judged. It is counted."""
    with locked(connection):
        stored = require(connection, record_id)
        kinds = {event["kind"] for event in stored.history}
        if "draw" not in kinds:
            raise InputError(f"{record_id} is not in the random sample, so there is nothing to skip")
        if "skip" not in kinds:
            append_event(connection, chain, "skip", author, stored.position, id=record_id)


def count_labels(connection: Connection) -> dict[str, LabelCounts]:
    """By model, of the records still in the log."""
    query = select(records.c.model, func.count()).join_from(events, records, _ON_RECORD).group_by(records.c.model)
    conditions = (
        _counts(),
        _counts() & _says("hallucinated"),
        _counts() & _says("sampled_at_random"),
        _unanswered("skip"),
    )
    columns = [dict(connection.execute(query.where(each)).all()) for each in conditions]
    models = {model for column in columns for model in column}
    return {model: LabelCounts(*(column.get(model, 0) for column in columns)) for model in sorted(models)}


def labelled_scores(connection: Connection, wanted: Filter) -> list[tuple[float, bool, bool]]:
    """`wanted.score`, `hallucinated` and `sampled_at_random` of each labelled match that has the score."""
    score = records.c[wanted.score]
    query = select(score, _says("hallucinated"), _says("sampled_at_random")).join_from(events, records, _ON_RECORD)
    rows = connection.execute(query.where(_counts(), score.is_not(None), *wanted.conditions()))
    return [(value, wrong, sampled) for value, wrong, sampled in rows]


def labelled_page(
    connection: Connection,
    wanted: Filter,
    limit: int = 50,
    cursor: str | None = None,
    *,
    hallucinated: bool | None = None,
    attach: Attach = (),
) -> Page:
    """As `queries.page`, among the labelled records."""
    key = (records.c.time, records.c.position)
    query = select(*key).join_from(events, records, _ON_RECORD).where(_counts(), *wanted.conditions())
    if hallucinated is not None:
        query = query.where(_says("hallucinated") if hallucinated else ~_says("hallucinated"))
    if cursor:
        query = query.where(tuple_(*key) < parse_cursor(cursor))
    newest = connection.execute(query.order_by(*(each.desc() for each in key)).limit(limit + 1))
    return page_of(connection, [(time, position) for time, position in newest], limit, attach)


def stream_labelled(connection: Connection, *conditions: ColumnElement[bool], at_random: bool) -> Iterator[Stored]:
    """With text and evidence, writer by writer. It walks the labels, which are far fewer than the records."""
    query = select(events.c.position).join_from(events, records, _ON_RECORD).where(_counts(), *conditions)
    query = query.where(_says("sampled_at_random")) if at_random else query
    query, after = query.order_by(events.c.position).limit(BULKY_BATCH), 0
    while positions := connection.scalars(query.where(events.c.position > after)).all():
        yield from fetch(connection, records.c.position.in_(positions), attach=("text", "evidence"))
        after = positions[-1]


def _counts() -> ColumnElement[bool]:
    """Whether an event is its record's last label."""
    later = events.alias()
    replaced = exists().where(
        later.c.kind == "label", later.c.position == events.c.position, later.c.sequence > events.c.sequence
    )
    return (events.c.kind == "label") & ~replaced


def _says(flag: str, table: FromClause = events) -> ColumnElement[bool]:
    # The two databases have no JSON function in common, and `append_event` alone spells these bodies.
    return table.c.body.contains(f'"{flag}": true')


def _unanswered(kind: str) -> ColumnElement[bool]:
    """Whether an event is of this kind and its record has no label from the random sample."""
    label = events.alias()
    answered = exists().where(
        label.c.kind == "label", label.c.position == events.c.position, _says("sampled_at_random", label)
    )
    return (events.c.kind == kind) & ~answered


def _due(connection: Connection, model: str, author: str) -> int | None:
    query = select(events.c.position).join_from(events, records, _ON_RECORD)
    own = (events.c.author == clean(author), records.c.model == clean(model))
    due = query.where(_unanswered("draw"), ~has_event(events.c.position, "skip"), *own)
    position: int | None = connection.scalar(due.limit(1))
    return position


def _pick(connection: Connection, wanted: Filter) -> int | None:
    drawn = np.array(connection.scalars(select(events.c.position).where(events.c.kind == "draw")).all(), np.int64)
    drawn.sort()
    seen, picked = 0, None
    with scan(connection, wanted) as matches:
        for segment, mask in matches:
            positions = segment.positions()
            own = drawn[drawn.searchsorted(positions[0]) : drawn.searchsorted(positions[-1], "right")]
            # Where evidence was trimmed, only records that someone chose to label still have theirs.
            positions = positions[mask & (positions > segment.trimmed) & ~np.isin(positions, own)]
            seen += len(positions)
            if len(positions) and (index := secrets.randbelow(seen)) < len(positions):
                picked = int(positions[index])
    return picked
