"""`qualm train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.options import AsJson
from gateway.terminal import tell

if TYPE_CHECKING:
    from detectors.card import HeldOut
    from detectors.training import Trained

_CHOICES = ("pooling", "reduction", "classifier", "penalty")


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Labelled answer rows.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the detector.")],
    method: Annotated[
        str | None,
        typer.Option(metavar="M", help="epr, wepr, logprobs, pooled-probe, probe or fused. Default: by the rows."),
    ] = None,
    reader: Annotated[str | None, typer.Option(metavar="HF_MODEL", help="The local model of a probe method.")] = None,
    classifier: Annotated[
        str | None,
        typer.Option(
            metavar="C",
            help="For pooled-probe, a comma list for cross-validation to choose from: logistic, catboost, tabpfn; "
            "pca, umap; mean, max, last, lookback, joined. Or attention.",
        ),
    ] = None,
    set_aside: Annotated[
        float, typer.Option(metavar="SHARE", help="Groups to reserve for `threshold`. With 0, all rows are fitted.")
    ] = 0.3,
    top_logprobs: Annotated[
        int | None, typer.Option(metavar="K", min=1, max=40, help="Ranks to use. Default: 5, or 15 for epr and wepr.")
    ] = None,
    device: Annotated[str, typer.Option(help="Where the reader runs: auto, cpu, cuda or mps.")] = "auto",
    as_json: AsJson = False,
) -> None:
    """Fit a calibrated detector on labelled answers."""
    import msgspec

    from detectors.rows import read_rows
    from detectors.training import Options, train
    from detectors.training_set import most_ranks

    options = Options(method and method.lower(), set_aside, top_logprobs, reader, classifier, device)
    rows = [row for file in files for row in read_rows(file, top_logprobs or most_ranks(options.method))]
    trained = train(rows, out, options, say=tell)
    if as_json:
        report = {"out": str(out), "why": trained.why, "left_out": trained.left_out}
        print(msgspec.json.encode(msgspec.structs.asdict(trained.card) | report).decode())
    else:
        print("\n".join(_report(trained, out)))


def _report(trained: "Trained", out: Path) -> list[str]:
    import shlex

    card = trained.card
    serves = f"{card.model!r} at K={card.top_logprobs}" if card.model else "any model"
    if card.top_logprobs and not card.model:
        serves = f"an unnamed model at K={card.top_logprobs}"
    lines = [
        f"Wrote {card.method}@{card.version} to {out}, for {serves}.",
        f"Fitted on {card.rows} rows in {card.groups} groups, {card.share_wrong:.0%} of them hallucinated; "
        f"{card.set_aside_groups} groups are set aside.",
        *(f"Left out {count} rows: {reason}." for reason, count in trained.left_out.items()),
    ]
    if chosen := [f"{name} {card.settings[name]}" for name in _CHOICES if name in card.settings]:
        lines.append(f"Cross-validation chose: {', '.join(chosen)}.")
    if card.held_out:
        lines += ["", *_figures(card.method, card.held_out)]
    file = "" if card.set_aside_groups else "NEW_ROWS "
    return [*lines, "", f"Next: qualm threshold {file}--detector {shlex.quote(str(out))} --max-error 0.1"]


def _figures(method: str, held_out: "HeldOut") -> list[str]:
    lines = [f"{'Held out':14}{'ROC-AUC (95% interval)':26}{'PR-AUC':26}calibration error"]
    for name, quality in {method: held_out.detector, **held_out.baselines}.items():
        error = "" if quality.calibration_error is None else f"{quality.calibration_error:.3f}"
        lines.append(f"{name:14}{format(quality.roc_auc):26}{format(quality.pr_auc):26}{error}".rstrip())
    baseline, lead = next(iter(held_out.baselines)), held_out.lead
    if held_out.detector.roc_auc.low <= 0.5:
        verdict = f"no better than chance, nor shown to beat `{baseline}`; do not rely on it. Check the labels."
    elif lead.low > 0:
        verdict = f"better than `{baseline}` by {lead} ROC-AUC."
    else:
        verdict = (
            f"no better than `{baseline}`, which needs no labels, as far as these rows show: "
            f"the difference in ROC-AUC is {lead}."
        )
    return [*lines, "", f"The detector is {verdict}"]
