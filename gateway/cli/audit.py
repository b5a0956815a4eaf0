import getpass
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from detectors.errors import InputError
from gateway.cli.options import AsJson, ConfigFile
from gateway.terminal import tell

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from gateway.audit.chain import Chain
    from gateway.audit.config import AuditConfig
    from gateway.audit.filters import Filter
    from gateway.audit.queries import Stored

command = typer.Typer(help="Read, label, export, verify and prune the audit log.", no_args_is_help=True)

RecordId = Annotated[str, typer.Argument(metavar="ID", help="The `id` of an annotation.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="An age such as 24h, or an ISO 8601 time (UTC).")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="As --since; this moment is left out.")]
Model = Annotated[str | None, typer.Option(metavar="M", help="The model, as requested.")]
Client = Annotated[str | None, typer.Option(metavar="NAME", help="A name from `auth`, or a key's fingerprint.")]
Action = Annotated[Literal["allow", "flag", "block", "escalate"] | None, typer.Option(help="What was done.")]
Decision = Annotated[
    Literal["allow", "flag", "block", "escalate"] | None, typer.Option(help="What the rules said, in shadow mode too.")
]
Outcome = Annotated[Literal["answered", "upstream_error", "disconnected", "refused"] | None, typer.Option()]
Status = Annotated[Literal["scored", "unscored"] | None, typer.Option()]
Score = Annotated[Literal["risk", "entropy", "epr", "perplexity"], typer.Option(help="For --above and --below.")]
Bound = Annotated[float | None, typer.Option(metavar="X")]
Author = Annotated[str | None, typer.Option(metavar="NAME", help="Goes into the log. Default: your login name.")]


@command.command("list")
def list_records(
    context: typer.Context,
    config: ConfigFile = None,
    since: Since = None,
    until: Until = None,
    model: Model = None,
    client: Client = None,
    action: Action = None,
    decision: Decision = None,
    outcome: Outcome = None,
    status: Status = None,
    score: Score = "risk",
    above: Bound = None,
    below: Bound = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10_000)] = 50,
    cursor: Annotated[str | None, typer.Option(metavar="C", help="Continues an earlier page.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the newest records."""
    from gateway.audit import display, queries

    with _log(config) as (connection, _):
        page = queries.page(connection, _filter(context), limit, cursor)
    if as_json:
        _print_json({"records": [stored.record for stored in page.records], "cursor": page.cursor})
        return
    print(display.table(page.records, score))
    if page.cursor:
        tell(f"For older records, add --cursor {page.cursor}")
    elif not page.records:
        tell("No record matches." + (" `risk` needs a detector; try --score entropy." * _is_by_risk(context)))


@command.command()
def show(record_id: RecordId, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show one record, with its text if that is stored, and what has happened to it."""
    from gateway.audit.queries import require

    with _log(config) as (connection, _):
        _print_record(require(connection, record_id.strip(), attach=("text",)), as_json)


@command.command()
def export(
    context: typer.Context,
    config: ConfigFile = None,
    since: Since = None,
    until: Until = None,
    model: Model = None,
    client: Client = None,
    action: Action = None,
    decision: Decision = None,
    outcome: Outcome = None,
    status: Status = None,
    score: Score = "risk",
    above: Bound = None,
    below: Bound = None,
    labelled: Annotated[bool, typer.Option("--labelled", help="Labelled answers, as rows to train on.")] = False,
    sampled: Annotated[bool, typer.Option("--sampled", help="Of those, only the random sample.")] = False,
    evidence: Annotated[bool, typer.Option("--evidence", help="Add the logprobs, as --labelled does.")] = False,
    form: Annotated[
        Literal["jsonl", "csv"] | None, typer.Option("--format", help="Default: jsonl, unless --out ends in .csv.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Instead of standard output.")] = None,
) -> None:
    """Print every matching record, oldest first."""
    from gateway.audit import export as exporting
    from gateway.audit.database import Database

    is_csv = form == "csv" if form else bool(out and ".csv" in map(str.lower, out.suffixes))
    with _log(config) as (connection, settings):
        if out and out.resolve() == Database(settings).path:
            raise InputError(f"{out} is the audit log itself; give --out another file")
        selection = exporting.Selection(_filter(context), labelled or sampled, sampled, evidence and not is_csv)
        lines = (exporting.csv_lines if is_csv else exporting.json_lines)(selection.records(connection))
        if out:
            exporting.write_file(out, lines)
        else:
            sys.stdout.buffer.writelines(lines)
            sys.stdout.flush()
    if selection.unusable:
        tell(f"Left out {selection.unusable:,} labelled records that have no evidence or text, or no whole answer.")
    if out or not selection.count:
        tell(f"Exported {selection.count:,} records.")


@command.command()
def verify(
    config: ConfigFile = None,
    heads: Annotated[Path | None, typer.Option(metavar="FILE", help="Saved earlier by `qualm audit heads`.")] = None,
    allow_unkeyed: Annotated[
        bool, typer.Option("--allow-unkeyed", help="Accept what was written before `chain_key` was set.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check every hash, and name the first changed or missing record. Exits with 1 if there is one."""
    from gateway.audit import display
    from gateway.audit.heads import read_heads
    from gateway.audit.verify import verify as verify_log

    saved = read_heads(heads) if heads else None
    with _log(config) as (connection, settings):
        report = verify_log(connection, settings, saved, allow_unkeyed=allow_unkeyed)
    if as_json:
        _print_json(report)
    else:
        print(display.verdict(report))
    raise typer.Exit(0 if report.ok else 1)


@command.command("heads")
def print_heads(
    config: ConfigFile = None, as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True
) -> None:
    """Print the end of every chain as JSON, to keep somewhere else for `verify --heads`."""
    from gateway.audit.heads import current_heads

    with _log(config) as (connection, _):
        _print_json(current_heads(connection))


@command.command()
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
    from gateway.audit.moments import parse_moment

    with _log(config) as (connection, settings):
        before = before or (f"{settings.retention_days:.9f}d" if settings.retention_days else None)
        removed = freed = 0
        if before is None:
            tell("Neither --before nor `audit.retention_days` is set, so every record stays.")
        elif dry_run:
            removed = summary.count_by(connection, Filter(until=parse_moment(before)), "outcome").total()
        else:
            chain, known = _chain(connection, settings), None if force else known_chains(settings)
            removed = sum(retention.prune(connection, chain, parse_moment(before), _author(author), known))
        if not dry_run:
            catalog.refresh(connection)
            freed = sum(retention.trim_evidence(connection, settings.max_evidence_bytes))
    if as_json:
        _print_json({"records": removed, "evidence_bytes": freed, "dry_run": dry_run})
    elif dry_run:
        print(f"Would remove {removed:,} records.")
    else:
        print(f"Removed {removed:,} records, and {freed:,} bytes of other records' evidence.")


@command.command()
def erase(record_id: RecordId, config: ConfigFile = None, author: Author = None, as_json: AsJson = False) -> None:
    """Erase one record's prompt and answer. Its scores stay, and the log stays verifiable."""
    from gateway.audit.retention import erase_text

    with _log(config) as (connection, settings):
        erased = erase_text(connection, _chain(connection, settings), record_id.strip(), _author(author))
    if as_json:
        _print_json({"id": record_id, "erased": erased})
    else:
        print(f"Erased the text of {record_id}." if erased else f"{record_id} has no text.")


@command.command()
def label(
    record_id: RecordId,
    verdict: Annotated[Literal["hallucinated", "correct", "skip"], typer.Argument(help="skip: for `sample` only.")],
    config: ConfigFile = None,
    author: Author = None,
) -> None:
    """Label one record, as an admin."""
    from gateway.audit.labels import add_label, skip

    with _log(config) as (connection, settings):
        chain, name = _chain(connection, settings), record_id.strip()
        if verdict == "skip":
            skip(connection, chain, name, _author(author))
        else:
            add_label(connection, chain, name, verdict == "hallucinated", _author(author), by_admin=True)


@command.command()
def sample(
    model: Annotated[str, typer.Option(metavar="M", help="The model, as requested.")],
    config: ConfigFile = None,
    author: Author = None,
    as_json: AsJson = False,
) -> None:
    """Show the next record of a model's random sample. It stays the next until you label or skip it."""
    from gateway.audit.labels import draw

    with _log(config) as (connection, settings):
        with_text = settings.store_text == "all"
        stored = draw(connection, _chain(connection, settings), model, _author(author), with_text=with_text)
    if not stored:
        raise InputError(f"no scored answer of {model!r} is left to draw; `qualm audit list` shows the models")
    _print_record(stored._replace(evidence=None), as_json)


@contextmanager
def _log(path: Path | None) -> Iterator[tuple["Connection", "AuditConfig"]]:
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


def _filter(context: typer.Context) -> "Filter":
    from gateway.audit.filters import Filter
    from gateway.audit.moments import parse_moment

    given = {name: value for name, value in context.params.items() if name in Filter.__dataclass_fields__}
    given.update({name: parse_moment(given[name]) for name in ("since", "until") if given[name] is not None})
    return Filter(**given)


def _is_by_risk(context: typer.Context) -> bool:
    given = context.params
    return given["score"] == "risk" and (given["above"], given["below"]) != (None, None)


def _chain(connection: "Connection", settings: "AuditConfig") -> "Chain":
    """One event without the log's key would fail every later check."""
    from gateway.audit.chain import Chain, known_chains
    from gateway.audit.events import last_event

    last = last_event(connection)
    if last and last.key_id not in known_chains(settings):
        raise InputError("the log is hashed with a key that this config lacks; set it as `audit.chain_key`")
    return Chain(settings.chain_key)


def _author(name: str | None) -> str:
    try:
        return name or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        raise InputError("your user has no name to put in the log; pass --author NAME") from None


def _print_record(stored: "Stored", as_json: bool) -> None:
    from gateway.audit import display

    if as_json:
        _print_json(display.whole(stored))
    else:
        print(display.details(stored))


def _print_json(value: Any) -> None:
    from gateway.audit.entry import to_json

    sys.stdout.buffer.write(to_json(value) + b"\n")
    sys.stdout.flush()
