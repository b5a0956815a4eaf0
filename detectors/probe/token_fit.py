"""Fits `probe` and `fused`. Rows are read from the cache as they are needed, so memory does not grow with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve
from scipy.special import expit, logit
from sklearn.linear_model import Ridge

from detectors import claims
from detectors.errors import InputError
from detectors.fitting import Fit, Job
from detectors.logprobs import Floats
from detectors.metrics import Indexes, Labels
from detectors.probe import lexical
from detectors.probe.corpus import Corpus
from detectors.probe.reading import Singles, smooth
from detectors.probe.token_head import answer_features, dips, emphasis, signals, suspicion, token_features
from detectors.regression import Regression
from detectors.rows import Row

_STRETCH = 8
"""Tokens that are averaged for fitting. Scores are smoothed in use, so it is errors that last which matter."""
_TOKEN_PENALTY = 6.0
"""At 250 rows. It shrinks with the root of their number."""
_ANSWER_PENALTY = 1.0
_BLEND_PENALTIES = (100.0, 30.0, 10.0)
_ROWS_AT_ONCE = 64


@dataclass(slots=True)
class _Example:
    flags: Singles
    wrong: Labels
    """For each token."""
    weights: Singles
    pooled: Singles


def chosen(classifier: str | None) -> Callable[[Job, Corpus], Fit]:
    if classifier not in (None, "logistic"):
        raise InputError("this method has no choice of --classifier; drop it, or pass --method pooled-probe")
    return _fit


def _fit(job: Job, corpus: Corpus) -> Fit:
    examples, token, scores = _fit_tokens(job, corpus)
    logprobs = claims.fit(job) if job.method == "fused" else None
    base = logprobs.held_out if logprobs else np.full(len(examples), logit(job.labels.mean()))
    answer, overall = _fit_answers(job, np.array([each.pooled for each in examples]), base)
    table = np.array([signals(s.max(), o, each.flags) for s, o, each in zip(scores, overall, examples, strict=True)])
    if logprobs:
        table = np.c_[table, base]
        prior = [0.5 * corpus.grounded, overall.std(), 0, 0, base.std()]
    else:
        prior = [1.5, 0.3, 0.1, 0]
    regression = Regression(_BLEND_PENALTIES, prior=prior, lowest=0)
    blend = regression.tune(table, job.labels, job.groups)
    held_out = np.empty(len(table))
    for train, test in job.folds:
        held_out[test] = regression.fit(table[train], job.labels[train], blend.penalty).logits(table[test])

    slope = max(blend.weights[0], 1 / (table[:, 0].std() + 1e-6))
    wrong = np.concatenate([each.wrong for each in examples])
    calm = float(np.median(np.concatenate(scores)[~wrong]))
    heads = held_out - (blend.weights[4] * base if logprobs else 0)
    logits = np.concatenate([held_out[row] - dips(each, heads[row], slope, calm) for row, each in enumerate(scores)])
    settings: dict[str, Any] = {
        "rows_with_spans": sum(bool(row.hallucinated and row.spans) for row in job.rows),
        "span_logit": _best_cutoff(wrong, logits),
    }
    tensors = {
        "token": token,
        "answer": answer,
        "blend": np.r_[blend.weights[:4], blend.bias],
        "dips": np.r_[slope, calm],
    }
    if logprobs:
        settings["logprob_weight"] = float(blend.weights[4])
        tensors |= {f"logprobs.{name}": values for name, values in logprobs.tensors.items()}
    return corpus.fit(held_out, settings, tensors)


def _fit_tokens(job: Job, corpus: Corpus) -> tuple[list[_Example], Singles, list[Singles]]:
    """Weighted ridge regression, whose sums add up over folds. Gives the line for all rows and held-out scores."""
    examples: dict[int, _Example] = {}
    first = corpus.reading(0)
    origin = token_features(first, lexical.token_flags(corpus.cases[0], first.offsets)).mean(axis=0)

    def weighted(row: int) -> Singles:
        reading = corpus.reading(row)
        flags = lexical.token_flags(corpus.cases[row], reading.offsets)
        features = token_features(reading, flags)
        wrong, weights = _token_labels(job.rows[row], reading.offsets, flags)
        examples[row] = _Example(flags, wrong, weights, answer_features(reading, features, flags))
        block = np.empty((len(features), len(origin) + 2), np.float32)
        np.subtract(features, origin, out=block[:, :-2])  # single precision needs values near 0
        block[:, -2], block[:, -1] = wrong, 1
        return _stretches(block, wrong, weights)

    def moments(rows: Indexes) -> Singles:
        total = np.zeros((len(origin) + 2,) * 2, np.float32)
        for begin in range(0, len(rows), _ROWS_AT_ONCE):
            block = np.concatenate([weighted(row) for row in rows[begin : begin + _ROWS_AT_ONCE]])
            total += block.T @ block
        return total

    def line(sums: Singles) -> Singles:
        mean = sums[-1, :-1] / sums[-1, -1]
        covariance = sums[:-1, :-1] / sums[-1, -1] - np.outer(mean, mean)
        matrix, penalty = covariance[:-1, :-1], _TOKEN_PENALTY * (250 / len(job.rows)) ** 0.5
        matrix[np.diag_indices(len(origin))] += penalty * (matrix.diagonal() + 1e-4) / emphasis(first) ** 2
        scale = matrix.diagonal() ** -0.5
        weights = scale * solve(matrix * scale * scale[:, None], covariance[-1, :-1] * scale, assume_a="pos")
        return np.append(weights, mean[-1] - (mean[:-1] + origin) @ weights).astype(np.float32)

    by_fold = [moments(test) for _, test in job.folds]
    everything = sum(by_fold[1:], by_fold[0])
    scores = {}
    for (_, test), own in zip(job.folds, by_fold, strict=True):
        fitted = line(everything - own)
        for row in test:
            features = token_features(corpus.reading(row), examples[row].flags)
            scores[row] = suspicion(features @ fitted[:-1] + fitted[-1])
    order = range(len(job.rows))
    return [examples[row] for row in order], line(everything), [scores[row] for row in order]


def _stretches(block: Singles, wrong: Labels, weights: Singles) -> Singles:
    """The mean of each run of tokens that share a label, times the root of its weight."""
    starts = np.union1d(np.arange(0, len(block), _STRETCH), np.flatnonzero(np.diff(wrong)) + 1)
    scale = np.sqrt(weights[starts] / np.diff(starts, append=len(block)), dtype=np.float32)
    stretches: Singles = np.array([part.sum(axis=0) for part in np.split(block, starts[1:])]) * scale[:, None]
    return stretches


def _token_labels(row: Row, offsets: NDArray[np.int64], flags: Singles) -> tuple[Labels, Singles]:
    wrong, counts = np.zeros(len(offsets), np.bool_), np.ones(len(offsets), np.bool_)
    if row.hallucinated:
        for span in row.spans or ():
            wrong |= (offsets[:, 1] > span.start) & (offsets[:, 0] < span.end)
        if not wrong.any():
            # Without spans, blame the stretches that share least with the context, and learn nothing from the rest.
            novelty = smooth(flags[:, lexical.NEW_STEM], 9)
            wrong = counts = novelty >= np.quantile(novelty, 0.7 if len(offsets) > 12 else 0)
    # One long span must not outweigh many short ones.
    weight = 3 * (30 / max(wrong.sum(), 10)) ** 0.7
    return wrong, np.where(wrong, weight, counts).astype(np.float32)


def _fit_answers(job: Job, pooled: Singles, base: Floats) -> tuple[Singles, Floats]:
    """One Newton step of logistic regression from the `base` logits, so it learns what they leave unexplained."""
    chance = expit(base).clip(0.02, 0.98)
    weights = chance * (1 - chance)
    target = (job.labels - chance) / weights
    centre, spread = pooled.mean(axis=0), pooled.std(axis=0) + 1e-3
    standard = (pooled - centre) / spread

    def ridge(rows: Sequence[int] | Indexes) -> Any:
        return Ridge(_ANSWER_PENALTY * pooled.shape[1]).fit(standard[rows], target[rows], weights[rows])

    held_out = np.empty(len(pooled))
    for train, test in job.folds:
        held_out[test] = ridge(train).predict(standard[test])
    final = ridge(np.arange(len(pooled)))
    slopes = final.coef_ / spread
    return np.append(slopes, final.intercept_ - centre @ slopes).astype(np.float32), held_out


def _best_cutoff(wrong: Labels, logits: Floats) -> float:
    """The logit from which tokens make spans: the one with the highest F1."""
    order = np.argsort(-logits)
    f1 = wrong[order].cumsum() / (np.arange(1, len(order) + 1) + wrong.sum())
    return float(logits[order[f1.argmax()]])
