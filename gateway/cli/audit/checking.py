"""`qualm audit verify` and `heads`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.audit.access import open_log, print_json
from gateway.cli.options import AsJson, ConfigFile


def verify(
    config: ConfigFile = None,
    heads: Annotated[Path | None, typer.Option(metavar="FILE", help="Saved earlier by `qualm audit heads`.")] = None,
    allow_unkeyed: Annotated[
        bool, typer.Option("--allow-unkeyed", help="Accept what was written without a key, up to any --heads.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check every hash, and name the first changed or missing record. Exits with 1 if there is one."""
    from gateway.audit import display
    from gateway.audit.heads import read_heads
    from gateway.audit.verify import verify as verify_log

    saved = read_heads(heads) if heads else None
    with open_log(config) as (connection, settings):
        report = verify_log(connection, settings, saved, allow_unkeyed=allow_unkeyed)
    if as_json:
        print_json(report)
    else:
        print(display.verdict(report))
    raise typer.Exit(0 if report.ok else 1)


def print_heads(
    config: ConfigFile = None, as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True
) -> None:
    """Print the end of every chain as JSON, to keep somewhere else for `verify --heads`."""
    from gateway.audit.heads import current_heads

    with open_log(config) as (connection, _):
        print_json(current_heads(connection))
