"""The HTML report: one page, with no script and nothing fetched."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files

import numpy as np

from detectors.detector import Detector
from detectors.evaluation.charts import Axis, Series, bar_chart, line_chart, round_ticks
from detectors.evaluation.figures import Evaluation, served_curve, served_table, table
from detectors.evaluation.misses import worst_misses
from detectors.evaluation.ranks import quality_by_k, weights_by_rank
from detectors.evaluation.sample import Sample
from detectors.logprobs import Floats
from detectors.metrics import Labels, pr_curve, reliability, roc_curve

_Scores = Sequence[tuple[str, str, Labels, Floats]]
"""Name, colour, labels and scores, the detector first."""


def render(
    evaluation: Evaluation, sample: Sample, detector: Detector, baselines: Mapping[str, Floats], source: str
) -> str:
    scores = [(detector.method, "c0", sample.labels, sample.risks)]
    for number, name in enumerate(evaluation.baselines, 1):
        has = ~np.isnan(baselines[name])
        scores.append((name, f"c{number}", sample.labels[has], baselines[name][has]))
    charts = [
        _roc(scores),
        _precision(scores, evaluation.share_wrong),
        _reliability(sample),
        _served(scores, evaluation.share_wrong),
        *_ranks(sample, detector),
    ]
    name, model = escape(evaluation.detector), f" · fitted for {escape(evaluation.model)}" if evaluation.model else ""
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Qualm: {name}</title><style>{files(__package__).joinpath("report.css").read_text("utf-8")}</style></head><body>
<h1>Evaluation of {name}</h1>
<p class="muted">{escape(source)} · {evaluation.rows:,} answers in {evaluation.groups:,} groups{model}</p>
<p class="verdict">{escape(evaluation.verdict)}</p>
{"".join(f'<p class="warning">{escape(warning)}</p>' for warning in evaluation.warnings)}
<div class="tiles">{_tiles(evaluation)}</div>
<h2>Beside the baselines</h2>
<p class="muted">Baselines need no training. Ranges are 95% intervals from resampling whole groups.</p>
{_table(table(evaluation))}
<h2>Charts</h2><div class="charts">{"".join(charts)}</div>
<h2>What a threshold would have served</h2>
<p class="muted">On these rows only. For a threshold with a guarantee, run <code>qualm threshold</code>.</p>
{_table(served_table(evaluation))}
<h2>The worst misses</h2>
<p class="muted">Redder tokens are more in doubt; point at one for its value. Check the labels first: a grader's
mistakes gather here.</p>
<div class="columns">
<section><h3>Labelled wrong, with the lowest risk</h3>{worst_misses(sample, wrong=True)}</section>
<section><h3>Labelled right, with the highest risk</h3>{worst_misses(sample, wrong=False)}</section>
</div></body></html>
"""


def _tiles(evaluation: Evaluation) -> str:
    tiles = (
        ("ROC-AUC", f"{evaluation.roc_auc.value:.3f}", "0.5 is chance, 1 is perfect"),
        ("PR-AUC", f"{evaluation.pr_auc.value:.3f}", f"{evaluation.share_wrong:.2f} is chance"),
        (
            "Calibration error",
            f"{evaluation.calibration_error:.3f}",
            f"chance alone gives {evaluation.calibration_noise:.3f}",
        ),
        ("Answers wrong", f"{evaluation.share_wrong:.0%}", f"the detector expected {evaluation.mean_risk:.0%}"),
    )
    return "".join(f'<div class="tile">{name}<b>{value}</b><small>{note}</small></div>' for name, value, note in tiles)


def _table(rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return (
        f'<div class="table"><table>{line(rows[0], "th")}{"".join(line(row, "td") for row in rows[1:])}</table></div>'
    )


def _figure(title: str, caption: str, chart: str) -> str:
    return f"<figure><figcaption><h3>{title}</h3><p>{caption}</p></figcaption>{chart}</figure>"


def _lines(title: str, caption: str, x: Axis, y: Axis, series: Sequence[Series]) -> str:
    return _figure(title, caption, line_chart(title, x, y, series))


def _roc(scores: _Scores) -> str:
    series = [Series(name, colour, *roc_curve(labels, values)) for name, colour, labels, values in scores]
    return _lines(
        "ROC curve",
        "Each threshold catches some wrong answers and stops some right ones. Nearer the top left is better.",
        Axis("Right answers stopped"),
        Axis("Wrong answers caught"),
        [*series, Series("chance", "guide", [0, 1], [0, 1])],
    )


def _precision(scores: _Scores, share_wrong: float) -> str:
    series = [Series(name, colour, *pr_curve(labels, values)) for name, colour, labels, values in scores]
    return _lines(
        "Precision and recall",
        "Of the answers that a threshold stops, how many were really wrong. Higher is better.",
        Axis("Wrong answers caught (recall)"),
        Axis("Wrong among those stopped"),
        [*series, Series("chance", "guide", [0, 1], [share_wrong] * 2)],
    )


def _reliability(sample: Sample) -> str:
    bins = reliability(sample.labels, sample.risks)
    fullest = max(each.count for each in bins)
    dots = [2.5 + 6 * (each.count / fullest) ** 0.5 for each in bins]
    observed = Series("observed", "c0", [each.risk for each in bins], [each.share_wrong for each in bins], dots)
    return _lines(
        "Reliability",
        "On the diagonal, a risk of 30% means that 30% of such answers are wrong. Larger dots hold more answers.",
        Axis("Risk"),
        Axis("Answers that were wrong"),
        [observed, Series("perfect", "guide", [0, 1], [0, 1])],
    )


def _served(scores: _Scores, share_wrong: float) -> str:
    series, highest = [], share_wrong
    for name, colour, labels, values in scores:
        curve = served_curve(labels, values)
        shown = curve.shares >= min(10 / len(labels), 0.5)  # the rate among a handful of answers is noise
        series.append(Series(name, colour, curve.shares[shown], curve.errors[shown]))
        highest = max(highest, curve.errors[shown].max())
    return _lines(
        "Error against share served",
        "Serve the surest answers and withhold the rest: this many of those served are wrong. Lower is better.",
        Axis("Answers served"),
        Axis("Wrong among those served", round_ticks(0, highest)),
        [*series, Series("no detector", "guide", [0, 1], [share_wrong] * 2)],
    )


def _ranks(sample: Sample, detector: Detector) -> Iterator[str]:
    colours = {"entropy": "c1", "epr": "c2", "wepr": "c5", "logprobs": "c0"}
    if by_k := quality_by_k(sample.labelled):
        series = [Series(name, colours[name], list(at), list(at.values()), [3] * len(at)) for name, at in by_k.items()]
        values = [value for at in by_k.values() for value in at.values()]
        yield _lines(
            "Quality against K",
            "What more alternatives a token would buy. The trained methods are fitted afresh on this file's labelled "
            "rows, and cross-validated.",
            Axis("K, the logprobs listed for each token", list(by_k["entropy"]), "d", 0.4),
            Axis("ROC-AUC", round_ticks(min(values), max(values)), ".2f"),
            series,
        )
    weights, are_own = weights_by_rank(sample.labelled, detector)
    if weights:
        whose = "The detector's own weights." if are_own else "From WEPR fitted afresh on this file's labelled rows."
        yield _figure(
            "Weights per rank",
            f"Above zero, entropy at that rank raises the risk; rank 1 is the likeliest token. {whose}",
            bar_chart("Weights per rank", "Rank", "Weight", weights),
        )
