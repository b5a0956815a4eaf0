"""What the audit commands share: opening the log, signing events and printing."""

import getpass
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from detectors.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from gateway.audit.chain import Chain
    from gateway.audit.config import AuditConfig

RecordId = Annotated[str, typer.Argument(metavar="ID", help="The `id` of an annotation.")]
Author = Annotated[str | None, typer.Option(metavar="NAME", help="Goes into the log. Default: your login name.")]


@contextmanager
def open_log(path: Path | None) -> Iterator[tuple["Connection", "AuditConfig"]]:
    from gateway.audit.database import Database
    from gateway.config_file import load_config

    settings = load_config(path).audit
    database = Database(settings)
    try:
        database.open(create=False)
        with database.connect() as connection:
            yield connection, settings
    finally:
        database.close()


def chain_for(connection: "Connection", settings: "AuditConfig") -> "Chain":
    """One event without the log's key would fail every later check."""
    from gateway.audit.chain import Chain, known_chains
    from gateway.audit.events import last_event

    last = last_event(connection)
    if last and last.key_id not in known_chains(settings):
        raise InputError("the log is hashed with a key that this config lacks; set it as `audit.chain_key`")
    return Chain(settings.chain_key)


def author_name(name: str | None) -> str:
    try:
        return name or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        raise InputError("your user has no name to put in the log; pass --author NAME") from None


def print_record(shown: dict[str, Any], as_json: bool) -> None:
    from gateway.audit import display

    if as_json:
        print_json(shown)
    else:
        print(display.details(shown))


def print_json(value: Any) -> None:
    from gateway.audit.entry import to_json

    sys.stdout.buffer.write(to_json(value) + b"\n")
    sys.stdout.flush()
