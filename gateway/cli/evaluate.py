from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from detectors.errors import InputError
from gateway.cli.model_options import ApiKeyEnv, ModelServer, OnlyModel
from gateway.cli.options import AsJson, ConfigFile
from gateway.terminal import printable, progress, tell

if TYPE_CHECKING:
    from detectors.evaluation.figures import Evaluation
    from detectors.rows import Row


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Labelled answer rows.")],
    folder: Annotated[str, typer.Option("--detector", metavar="DIR", help="The detector to measure.")],
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with charts.")] = None,
    model: OnlyModel = None,
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Keep the rows that the detector was trained on.")
    ] = False,
    missing_context: Annotated[
        bool, typer.Option("--missing-context", help="Measure against `context_missing`, not `hallucinated`.")
    ] = False,
    judge: Annotated[str | None, typer.Option(metavar="MODEL", help="Add this model's opinion as a baseline.")] = None,
    upstream: ModelServer = None,
    config: ConfigFile = None,
    api_key_env: ApiKeyEnv = None,
    as_json: AsJson = False,
) -> None:
    """Measure a detector on labelled rows, beside baselines."""
    import msgspec
    import numpy as np

    from detectors.evaluation.baselines import baseline_scores
    from detectors.evaluation.figures import evaluate
    from detectors.evaluation.sample import apply, choose
    from detectors.folder import load_detector
    from detectors.provenance import fitted_on
    from detectors.row_scores import DEFAULT_RANKS

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report {report} must end in .html")
    detector = load_detector(folder)
    sample = choose(_rows(files, model, missing_context), detector, fitted_on(folder), include_trained=include_trained)
    if missing_context:
        sample.warnings.append('Here "wrong" means that the context was missing.')
    if detector.reader:
        from detectors.probe.cache import caching

        with caching(), progress("Reading", len(sample.rows)) as step:
            apply(sample, detector, step)
    else:
        apply(sample, detector)
    answers = [row.answer for row in sample.rows]
    baselines = baseline_scores(answers, detector.top_logprobs or DEFAULT_RANKS)
    if judge:
        import asyncio

        from gateway.chat import Whereabouts
        from gateway.llm_judge import judge_risks

        risks = asyncio.run(judge_risks(Whereabouts(judge, upstream, config, api_key_env), answers))
        baselines[f"judge:{judge}"] = np.array(risks, np.float64)
    evaluation = evaluate(sample, detector, baselines)
    print(msgspec.json.encode(evaluation).decode() if as_json else printable(_describe(evaluation)), flush=True)
    if report:
        from detectors.evaluation.report import render
        from gateway.whole_file import whole_file

        page = render(evaluation, sample, detector, baselines, ", ".join(file.name for file in files))
        with whole_file(report) as file:
            file.write(page.encode(errors="replace"))
        tell(f"Wrote {report}. It quotes prompts and answers from the rows.")


def _rows(files: list[Path], model: str | None, missing_context: bool) -> "list[Row]":
    from detectors.rows import from_model, read_rows

    rows = [row for file in files for row in read_rows(file)]
    if not rows:
        raise InputError(f"{files[0]} holds no rows; write some with `qualm collect`")
    chosen = list(from_model(rows, model))
    if not missing_context:
        return chosen
    if all(row.context_missing is None for row in chosen):
        raise InputError("no row has `context_missing`; write such rows with `qualm collect --missing-context`")
    return [replace(row, hallucinated=row.context_missing) for row in chosen]


def _describe(evaluation: "Evaluation") -> str:
    from detectors.evaluation.figures import served_table, table

    unlabelled = evaluation.left_out.get("unlabelled")
    paragraphs = [
        f"{evaluation.rows:,} answers in {evaluation.groups:,} groups, {evaluation.share_wrong:.0%} of them wrong."
        + (f" {unlabelled:,} more have no label." if unlabelled else ""),
        *(f"Warning: {warning}" for warning in evaluation.warnings),
        _columns(table(evaluation)),
        f"Calibration error {evaluation.calibration_error:.3f}; on this many rows, chance alone gives "
        f"{evaluation.calibration_noise:.3f}. Mean risk {evaluation.mean_risk:.2f}.\n"
        "Ranges are 95% bootstrap intervals.",
        _columns(served_table(evaluation)),
        evaluation.verdict,
    ]
    return "\n\n".join(paragraphs)


def _columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
