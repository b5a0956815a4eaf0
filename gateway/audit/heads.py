"""The ends of the chains. Kept somewhere else, they show later whether a tail was cut."""

import json
from pathlib import Path
from typing import Annotated

import msgspec
from sqlalchemy import Connection, select

from detectors.errors import InputError
from gateway.audit.database import transaction
from gateway.audit.events import last_event
from gateway.audit.schema import end_of, events, records, writer_and_sequence

VERSION = 1


class Head(msgspec.Struct):
    sequence: Annotated[int, msgspec.Meta(ge=0)]
    hash: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class Heads(msgspec.Struct, kw_only=True):
    version: int = VERSION
    events: Head | None
    writers: dict[int, Head]


class _Versioned(msgspec.Struct):
    version: int


def current_heads(connection: Connection) -> Heads:
    writers = {}
    with transaction(connection, snapshot=True):
        for origin in connection.scalars(select(events.c.position).where(events.c.kind == "start")).all():
            query = select(records.c.position, records.c.hash).where(records.c.position.between(origin, end_of(origin)))
            if head := connection.execute(query.order_by(records.c.position.desc()).limit(1)).first():
                writer, sequence = writer_and_sequence(head.position)
                writers[writer] = Head(sequence, head.hash.hex())
        last = last_event(connection)
    return Heads(events=Head(last.sequence, last.hash.hex()) if last else None, writers=writers)


def read_heads(path: Path) -> Heads:
    try:
        document = json.loads(path.read_bytes())
        if msgspec.convert(document, _Versioned).version > VERSION:
            raise InputError(f"{path}: a newer Qualm saved these heads; upgrade Qualm")
        return msgspec.convert(document, Heads, str_keys=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path after --heads") from None
    except ValueError as error:
        raise InputError(f"{path}: not what `qualm audit heads` prints ({error}); pass such a file") from None
