"""What happens to the log after a record is written. Events form one chain and are never removed.

| kind        | position                | body                                                     |
| start, stop | the writer's head       | `hash` of the head                                       |
| prune       | the last record removed | its `hash`, and `before`                                 |
| label       | the record              | `id`, `hallucinated`, `by_admin` and `sampled_at_random` |
| feedback    | the record              | the same, for a label that an earlier one outranks       |
| draw, skip  | the record              | `id`                                                     |
| erase       | the record              | `id`                                                     |
| undelivered | the record              | `id`                                                     |
"""

import json
import time
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, exists, select

from gateway.audit.chain import START, Chain
from gateway.audit.entry import clean
from gateway.audit.schema import events

ABOUT_A_RECORD = ("label", "feedback", "draw", "skip", "erase", "undelivered")


def append_event(connection: Connection, chain: Chain, kind: str, author: str, position: int, **body: Any) -> bytes:
    """Returns the event's hash. The caller holds `locked`."""
    last = last_event(connection)
    sequence = last.sequence + 1 if last else 1
    values = (chain.key_id, time.time(), kind, clean(author), position, json.dumps(body))
    link = chain.link(last.hash if last else START, sequence, values)
    connection.execute(events.insert().values((sequence, link, *values)))
    return link


def last_event(connection: Connection, *conditions: ColumnElement[bool]) -> Row[Any] | None:
    return connection.execute(select(events).where(*conditions).order_by(events.c.sequence.desc()).limit(1)).first()


def has_event(position: Any, *kinds: str) -> ColumnElement[bool]:
    other = events.alias()
    return exists().where(other.c.kind.in_(kinds), other.c.position == position)
