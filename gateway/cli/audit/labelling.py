"""`qualm audit sample` and `label`."""

from typing import Annotated, Literal

import typer

from detectors.errors import InputError
from gateway.cli.audit.access import Author, RecordId, author_name, chain_for, open_log, print_record
from gateway.cli.options import AsJson, ConfigFile


def label(
    record_id: RecordId,
    verdict: Annotated[Literal["hallucinated", "correct", "skip"], typer.Argument(help="skip: for `sample` only.")],
    config: ConfigFile = None,
    author: Author = None,
) -> None:
    """Label one record, as an admin."""
    from gateway.audit.labels import add_label, skip

    with open_log(config) as (connection, settings):
        chain, name = chain_for(connection, settings), record_id.strip()
        if verdict == "skip":
            skip(connection, chain, name, author_name(author))
        else:
            add_label(connection, chain, name, verdict == "hallucinated", author_name(author), by_admin=True)


def sample(
    model: Annotated[str, typer.Option(metavar="M", help="The model, as requested.")],
    config: ConfigFile = None,
    author: Author = None,
    as_json: AsJson = False,
) -> None:
    """Show the next record of a model's random sample, without scores. It stays the next until you label or skip it."""
    from gateway.audit import display
    from gateway.audit.labels import draw

    with open_log(config) as (connection, settings):
        with_text = settings.store_text == "all"
        stored = draw(connection, chain_for(connection, settings), model, author_name(author), with_text=with_text)
    if not stored:
        raise InputError(f"no scored answer of {model!r} is left to draw; `qualm audit list` shows the models")
    print_record(display.blind(stored), as_json)
