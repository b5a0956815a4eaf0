"""`qualm audit prune` and `erase`."""

import time
from typing import Annotated

import typer

from gateway.cli.audit.access import Author, RecordId, author_name, chain_for, open_log, print_json
from gateway.cli.options import AsJson, ConfigFile
from gateway.terminal import tell


def prune(
    config: ConfigFile = None,
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="An age such as 90d, or a time. Default: `retention_days`.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the records that are older.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Remove even records that fail their hash.")] = False,
    author: Author = None,
    as_json: AsJson = False,
) -> None:
    """Remove old records, and evidence beyond `max_evidence`. The log stays verifiable."""
    from gateway.audit import catalog, retention, summary
    from gateway.audit.chain import known_chains
    from gateway.audit.filters import Filter
    from gateway.audit.moments import parse_cutoff

    with open_log(config) as (connection, settings):
        cutoff = time.time() - 86400 * settings.retention_days if settings.retention_days else None
        if before is not None:
            cutoff = parse_cutoff(before)
        removed = freed = 0
        if cutoff is None:
            tell("Neither --before nor `audit.retention_days` is set, so every record stays.")
        elif dry_run:
            removed = summary.count_by(connection, Filter(until=cutoff), "outcome").total()
        else:
            chain, known = chain_for(connection, settings), None if force else known_chains(settings)
            removed = sum(retention.prune(connection, chain, cutoff, author_name(author), known))
        if not dry_run:
            catalog.refresh(connection)
            freed = sum(retention.trim_evidence(connection, settings.max_evidence_bytes))
    if as_json:
        print_json({"records": removed, "evidence_bytes": freed, "dry_run": dry_run})
    elif dry_run:
        print(f"Would remove {removed:,} records.")
    else:
        print(f"Removed {removed:,} records, and {freed:,} bytes of other records' evidence.")


def erase(record_id: RecordId, config: ConfigFile = None, author: Author = None, as_json: AsJson = False) -> None:
    """Erase one record's prompt and answer. Its scores stay, and the log stays verifiable."""
    from gateway.audit.retention import erase_text, others_with_text

    record_id = record_id.strip()
    with open_log(config) as (connection, settings):
        erased = erase_text(connection, chain_for(connection, settings), record_id, author_name(author))
        others = others_with_text(connection, record_id)
    if as_json:
        print_json({"id": record_id, "erased": erased, "others_with_text": others})
    else:
        print(f"Erased the text of {record_id}." if erased else f"{record_id} has no text.")
        if others:
            print(f"These records of the same call still hold its prompt: {' '.join(others)}")
