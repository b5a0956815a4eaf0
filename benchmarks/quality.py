"""Held-out quality of the logprob methods, beside the paper's WEPR and the `artefactual` package.

    QUALM_REFERENCE_DIR=... python -m benchmarks.quality

The test portion is 30% of the groups, by a hash. Features and priors were chosen on the other groups of all four sets,
but the feature for quoted passages was added after a look at the missing-context test rows.
Every detector here is fitted on the other TriviaQA groups, and scored on the test portion.
"""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.recordings import LONG, MISSING_CONTEXT, SHORT, WEB, Recordings, fitted, labels, risks, table
from detectors.logprobs import Floats
from detectors.metrics import bootstrap, calibration_error, calibration_noise, pr_auc, roc_auc
from detectors.rows import Row

Scorer = Callable[[Sequence[Row]], Floats]
FEW, DRAWS = 250, 20
BEST = "`logprobs`, K=5"


def contributions(rows: Sequence[Row], k: int = 15) -> Floats:
    return np.array([row.answer.logprobs.contributions[:, :k].mean(axis=0) for row in rows if row.answer.logprobs])


def paper_wepr(rows: Sequence[Row]) -> Scorer:
    """Equation 12 as published: no penalty. It shares no fitting code with Qualm."""
    model = LogisticRegression(C=np.inf, max_iter=10_000).fit(contributions(rows), labels(rows))
    return lambda others: model.predict_proba(contributions(others))[:, 1]


def ours(rows: Sequence[Row], method: str, k: int) -> Scorer:
    detector = fitted(rows, method, k)
    return lambda others: risks(detector, others)


def entropy(rows: Sequence[Row]) -> Floats:
    at_five = (row.answer.logprobs and row.answer.logprobs.at_k(5) for row in rows)
    return np.array([each.entropy.mean() for each in at_five if each])


def contenders(data: Recordings, rows: Sequence[Row]) -> dict[str, Scorer]:
    scorers: dict[str, Scorer] = {
        "`epr`, K=15, no labels": lambda others: contributions(others).sum(axis=1),
        "`entropy`, K=5, no labels": entropy,
        "the paper's WEPR, K=15": paper_wepr(rows),
        "`wepr`, K=15": ours(rows, "wepr", 15),
    }
    try:
        from artefactual.scoring import WEPR

        peer = WEPR(k=15).fit(data.completions(rows), labels(rows))
        scorers["`artefactual` WEPR, K=15"] = lambda others: peer.predict_proba(data.completions(others))[:, 1]
    except ImportError:
        print("artefactual is not installed, so it is left out.\n")
    return scorers | {BEST: ours(rows, "logprobs", 5)}


def main() -> None:
    warnings.simplefilter("ignore")
    data = Recordings()
    short, long = (contenders(data, data.training(name)) for name in (SHORT, LONG))
    tasks = {
        "TriviaQA, short": (short, data.test(SHORT)),
        "TriviaQA, long": (long, data.test(LONG)),
        "to WebQuestions": (short, data.test(WEB)),
        "to missing context": (short, data.test(MISSING_CONTEXT)),
    }
    columns, rivals = [], [name for name in short if "wepr" in name.lower()]
    for scorers, rows in tasks.values():
        truth, scores = labels(rows), {name: scorer(rows) for name, scorer in scorers.items()}
        column = [f"{roc_auc(truth, each):.3f} / {pr_auc(truth, each):.3f}" for each in scores.values()]
        best, groups = scores[BEST], [row.group for row in rows]
        column += [f"{bootstrap(roc_auc, truth, best, groups, minus=scores[rival]):+}" for rival in rivals]
        calibration = f"{calibration_error(truth, best):.3f} ({calibration_noise(best):.3f})"
        columns.append([*column, calibration, str(len(rows))])
    names = [*short, *(f"lead over {rival}" for rival in rivals), "calibration error (by chance alone)", "test rows"]
    table(["ROC-AUC / PR-AUC", *tasks], zip(names, *columns, strict=True))
    few_labels(data)
    by_ranks(data)


def few_labels(data: Recordings) -> None:
    lines, random = [], np.random.default_rng(0)
    for name in (SHORT, LONG):
        training, test = data.training(name), data.test(name)
        truth = labels(test)
        draws = [[training[n] for n in random.permutation(len(training))[:FEW]] for _ in range(DRAWS)]
        own = [ours(rows, "logprobs", 5)(test) for rows in draws]
        aucs = [roc_auc(truth, each) for each in own]
        lines.append(
            [
                name,
                f"{np.mean(aucs):.3f} (lowest {min(aucs):.3f})",
                f"{np.mean([calibration_error(truth, each) for each in own]):.3f}",
                f"{np.mean([roc_auc(truth, paper_wepr(rows)(test)) for rows in draws]):.3f}",
                f"{roc_auc(truth, paper_wepr(training[:2000])(test)):.3f} ({len(training[:2000])} labels)",
            ]
        )
    header = [f"`logprobs`, {FEW} labels", "its calibration error", f"the paper's WEPR, {FEW} labels", "the same, more"]
    table([f"ROC-AUC, mean of {DRAWS} draws", *header], lines)


def by_ranks(data: Recordings) -> None:
    """The paper's Figure 5."""
    training, test = data.training(SHORT), data.test(SHORT)
    ranks = (1, 2, 3, 5, 8, 10, 15, 20)
    lines = [
        [f"`{method}`", *(f"{pr_auc(labels(test), ours(training, method, k)(test)):.3f}" for k in ranks)]
        for method in ("epr", "wepr", "logprobs")
    ]
    table(["PR-AUC on short answers, at K", *map(str, ranks)], lines)


if __name__ == "__main__":
    main()
