"""`qualm audit list`, `show` and `export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from detectors.errors import InputError
from gateway.cli.audit.access import RecordId, open_log, print_json, print_record
from gateway.cli.options import AsJson, ConfigFile
from gateway.terminal import tell

if TYPE_CHECKING:
    from gateway.audit.filters import Filter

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

    with open_log(config) as (connection, _):
        page = queries.page(connection, _filter(context), limit, cursor)
    if as_json:
        print_json({"records": [stored.record for stored in page.records], "cursor": page.cursor})
        return
    print(display.table(page.records, score))
    if page.cursor:
        tell(f"For older records, add --cursor {page.cursor}")
    elif not page.records:
        is_by_risk = score == "risk" and (above, below) != (None, None)
        tell("No record matches." + (" `risk` needs a detector; try --score entropy." if is_by_risk else ""))


def show(record_id: RecordId, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show one record, with its text if that is stored, and what has happened to it."""
    from gateway.audit import display
    from gateway.audit.queries import require

    with open_log(config) as (connection, _):
        print_record(display.whole(require(connection, record_id.strip(), attach=("text",))), as_json)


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
    """Print every matching record."""
    from gateway.audit import export as exporting
    from gateway.audit.database import Database
    from gateway.audit.labels import count_labels

    is_csv = form == "csv" if form else bool(out and ".csv" in map(str.lower, out.suffixes))
    with open_log(config) as (connection, settings):
        if out and Database(settings).owns(out):
            raise InputError(f"{out} is the audit log itself; give --out another file")
        selection = exporting.Selection(_filter(context), labelled or sampled, sampled, evidence and not is_csv)
        lines = (exporting.csv_lines if is_csv else exporting.json_lines)(selection.records(connection))
        if out:
            exporting.write_file(out, lines)
        else:
            sys.stdout.buffer.writelines(lines)
            sys.stdout.flush()
        counts = count_labels(connection) if sampled else {}
    if skipped := sum(each.skipped for name, each in counts.items() if model in (None, name)):
        tell(f"{skipped:,} drawn records were skipped. If they were the hard cases, the sample is biased.")
    if selection.unusable:
        tell(f"Left out {selection.unusable:,} labelled records that have no evidence or text, or no whole answer.")
    if out or not selection.count:
        tell(f"Exported {selection.count:,} records.")


def _filter(context: typer.Context) -> "Filter":
    from gateway.audit.filters import Filter
    from gateway.audit.moments import parse_moment

    given = {name: value for name, value in context.params.items() if name in Filter.__dataclass_fields__}
    given.update({name: parse_moment(given[name]) for name in ("since", "until") if given[name] is not None})
    return Filter(**given)
