"""How good scores are. A label is true for a made-up answer, and a higher score means more doubt."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from detectors.logprobs import Floats

Labels = NDArray[np.bool_]
Indexes = NDArray[np.intp]
Metric = Callable[[ArrayLike, ArrayLike], float]


class Estimate(Struct):
    """A figure and its 95% bootstrap interval."""

    value: float
    low: float
    high: float

    def __format__(self, sign: str) -> str:
        return f"{self.value:{sign}.3f} ({self.low:{sign}.3f} to {self.high:{sign}.3f})"


class Bin(Struct):
    risk: float
    share_wrong: float
    count: int


def roc_auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """The chance that a wrong answer scores above a right one; ties count half. NaN with one class only."""
    wrong, right = _counts(labels, scores)
    pairs = wrong.sum() * right.sum()
    return float(right.dot(wrong.cumsum() - wrong / 2) / pairs) if pairs else float("nan")


def pr_auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """Average precision. NaN without a wrong answer."""
    wrong, right = _counts(labels, scores)
    precision = wrong.cumsum() / (wrong + right).cumsum()
    return float(wrong.dot(precision) / wrong.sum()) if wrong.any() else float("nan")


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats]:
    """False and true positive rates, from (0, 0) to (1, 1)."""
    wrong, right = _counts(labels, scores)
    return np.r_[0.0, right.cumsum() / max(right.sum(), 1)], np.r_[0.0, wrong.cumsum() / max(wrong.sum(), 1)]


def pr_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats]:
    """Recall and precision at each distinct score, from the highest down."""
    wrong, right = _counts(labels, scores)
    return wrong.cumsum() / max(wrong.sum(), 1), wrong.cumsum() / (wrong + right).cumsum()


def reliability(labels: ArrayLike, risks: ArrayLike, bins: int = 10) -> list[Bin]:
    """The share of wrong answers in each of `bins` equal ranges of risk. Empty ranges are left out."""
    values = np.asarray(risks, np.float64)
    places = np.minimum((values * bins).astype(np.intp), bins - 1)
    counts = np.bincount(places)
    sums, wrong = np.bincount(places, values), np.bincount(places, np.asarray(labels, np.float64))
    return [Bin(float(sums[n] / counts[n]), float(wrong[n] / counts[n]), int(counts[n])) for n in counts.nonzero()[0]]


def calibration_error(labels: ArrayLike, risks: ArrayLike) -> float:
    """Expected calibration error over ten equal ranges of risk."""
    bins = reliability(labels, risks)
    return sum(abs(each.risk - each.share_wrong) * each.count for each in bins) / sum(each.count for each in bins)


def calibration_noise(risks: ArrayLike, draws: int = 200) -> float:
    """The calibration error that these risks would show by chance alone if each were exactly right."""
    values, random = np.asarray(risks, np.float64), np.random.default_rng(0)
    return sum(calibration_error(random.random(len(values)) < values, values) for _ in range(draws)) / draws


def bootstrap(
    metric: Metric,
    labels: ArrayLike,
    scores: ArrayLike,
    groups: Sequence[Hashable] | None = None,
    *,
    minus: ArrayLike | None = None,
    draws: int = 1000,
) -> Estimate:
    """`metric` with an interval from resampling whole groups. With `minus`, its lead over those scores."""
    truth, values = np.asarray(labels, np.bool_), np.asarray(scores, np.float64)
    others = None if minus is None else np.asarray(minus, np.float64)
    everything = np.arange(len(truth))

    def measure(rows: Indexes) -> float:
        return metric(truth[rows], values[rows]) - (0.0 if others is None else metric(truth[rows], others[rows]))

    codes = everything if groups is None else group_codes(groups)
    count = int(codes.max()) + 1
    random = np.random.default_rng(0)
    times = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(draws))
    drawn = np.array([measure(everything.repeat(each[codes])) for each in times])
    value, usable = measure(everything), drawn[~np.isnan(drawn)]
    low, high = np.percentile(usable, [2.5, 97.5]).tolist() if len(usable) else (value, value)
    return Estimate(value, low, high)


def group_codes(groups: Sequence[Hashable]) -> Indexes:
    """Numbers the groups from 0, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(group, len(numbers)) for group in groups], np.intp)


def _counts(labels: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats]:
    """How many wrong and right answers have each distinct score, from the highest down."""
    _, places = np.unique(-np.asarray(scores, np.float64), return_inverse=True)
    wrong = np.bincount(places, np.asarray(labels, np.float64)).astype(np.float64)
    return wrong, np.bincount(places) - wrong
