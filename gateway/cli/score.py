import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.model_options import Ranks
from gateway.terminal import tell


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Answer rows; - reads standard input.")],
    detector: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="A detector folder. Of several, the first gives `risk`.")
    ] = None,
    top_logprobs: Ranks = None,
    any_model: Annotated[
        bool, typer.Option("--any-model", help="Give a risk even to rows that name another model than the detector's.")
    ] = False,
    tokens: Annotated[
        bool, typer.Option("--tokens", help="List every token, with its place, entropy and risk.")
    ] = False,
) -> None:
    """Score answer rows, and print one JSON line for each."""
    import msgspec

    from detectors.lenient_json import restore
    from detectors.row_scores import OTHER_MODEL, load_named, ranks_for, score_row
    from detectors.rows import read_rows

    detectors = load_named(detector or [])
    encode, write = msgspec.json.Encoder().encode, sys.stdout.buffer.write
    told, row = False, None
    try:
        for row in read_rows(file, ranks_for(detectors.values(), top_logprobs)):
            note = score_row(row, detectors, detail=tokens, any_model=any_model)
            if note.reason == OTHER_MODEL and not told:
                told = True
                fitted = next(iter(detectors.values())).model
                tell(
                    f"Rows from {row.model!r} get no risk: the detector is for {fitted!r}. If they are one model under "
                    "two names, add --any-model."
                )
            line = encode({"id": row.id, "uncertainty": note})
            write((line if line.isascii() else restore(line)) + b"\n")
        sys.stdout.flush()
        if row is None:
            tell(f"{file} holds no rows.")
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
