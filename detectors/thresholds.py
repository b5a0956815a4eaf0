"""Thresholds on a score. An answer is served if its score is at most the threshold; NaN stands for no score."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr, expit, ndtri
from scipy.stats import betabinom, binom, rankdata

from detectors.logprobs import Floats
from detectors.metrics import Labels
from detectors.regression import Regression

_SHARES = np.r_[0.002, 0.005, np.arange(1, 101) / 100]
"""The candidate thresholds would serve these shares of the planning answers."""
_LIKELY = 0.8
MORE_LABELS = (10, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000, 1500, 2000, 3000, 5000, 7000, 10_000)
"""What a refusal may ask for. An estimate past these comes from an error too near the limit to trust."""
_ROUND_ERRORS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)


@dataclass(frozen=True, slots=True)
class Sample:
    """Independent answers: one a group."""

    scores: Floats
    wrong: Labels

    @classmethod
    def of(cls, scores: ArrayLike | list[float | None], wrong: ArrayLike) -> "Sample":
        return cls(np.array(scores, np.float64), np.array(wrong, np.bool_))

    def __len__(self) -> int:
        return len(self.scores)

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(np.r_[self.scores, other.scores], np.r_[self.wrong, other.wrong])

    def split(self, count: int) -> tuple["Sample", "Sample"]:
        return Sample(self.scores[:count], self.wrong[:count]), Sample(self.scores[count:], self.wrong[count:])

    def served(self, thresholds: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """How many answers each threshold serves, and how many of those are wrong."""
        everything, wrong = np.sort(self.scores), np.sort(self.scores[self.wrong])
        return everything.searchsorted(thresholds, "right"), wrong.searchsorted(thresholds, "right")


@dataclass(frozen=True, slots=True)
class Certificate:
    threshold: float
    served: int
    wrong: int


class Plan:
    """What some answers suggest of each candidate threshold. It steers the test, and is no part of the evidence."""

    def __init__(self, sample: Sample) -> None:
        order = sample.scores.argsort()[: np.count_nonzero(~np.isnan(sample.scores))]
        scores, wrong = sample.scores[order], sample.wrong[order]
        self.thresholds = np.unique([_rounded_up(each) for each in np.ravel(np.quantile(scores, _SHARES)).tolist()])
        served, errors = sample.served(self.thresholds)
        # The few answers under a strict threshold say little alone, so their errors are blended with a fitted trend.
        places = ndtri(rankdata(scores) / (len(scores) + 1))[:, None]
        trend = expit(Regression((), lowest=0).fit(places, wrong, penalty=0.1).logits(places)).cumsum()[served - 1]
        own = served / (served + 100)
        self.shares: Floats = served / len(sample)
        self.errors: Floats = (own * errors + (1 - own) * trend) / served
        self._served = served

    def start(self, labels: int, max_error: float, confidence: float) -> int:
        """The threshold likeliest to pass on this many labels, allowing for the plan's own sampling error."""
        served = np.floor(self.shares * labels)
        wrong = self.errors * self._served
        allowed = _allowed(served, max_error, confidence)
        chances = np.nan_to_num(betabinom.cdf(allowed, served, wrong + 1, self._served - wrong + 1))
        return int(chances.argmax()) if chances.any() else len(chances) - 1

    def is_enough(self, labels: int, max_error: float, confidence: float) -> bool:
        """Whether some threshold would probably pass its test on this many labels."""
        served = np.floor(self.shares * labels)
        return bool((binom.cdf(_allowed(served, max_error, confidence), served, self.errors) >= _LIKELY).any())


def certify(sample: Sample, plan: Plan, max_error: float, confidence: float = 0.9) -> Certificate | None:
    """Learn-then-Test: the laxest threshold that passes an exact binomial test, as did each one tried before it.

    The order is fixed without a look at `sample`: from the threshold likeliest to pass, toward laxer ones. A wrong
    certificate must pass the first bad threshold in that order, which has a chance of at most 1 - `confidence`.
    """
    thresholds = plan.thresholds[plan.start(len(sample), max_error, confidence) :]
    served, wrong = sample.served(thresholds)
    passed = int(np.logical_and.accumulate(bdtr(wrong, served, max_error) <= 1 - confidence).sum())
    if not passed:
        return None
    return Certificate(float(thresholds[passed - 1]), int(served[passed - 1]), int(wrong[passed - 1]))


def more_labels(sample: Sample, plan: Plan, belief: Plan, max_error: float, confidence: float) -> int | None:
    """About how many labels `sample` lacks to pass the test that `plan` would start with, if `belief` is right."""
    # A few at a time would invite try after try.
    for more in (each for each in MORE_LABELS if each >= min(len(sample) / 4, 1000)):
        first = plan.thresholds[[plan.start(len(sample) + more, max_error, confidence)]]
        served, wrong = sample.served(first)
        added = np.floor(more * np.interp(first, belief.thresholds, belief.shares))
        room = _allowed(served + added, max_error, confidence) - wrong
        if binom.cdf(room, added, np.interp(first, belief.thresholds, belief.errors)) >= _LIKELY:
            return more
    return None


def laxer_error(plan: Plan, held: int, max_error: float, confidence: float) -> float | None:
    """The lowest round limit above `max_error` that the labels held would probably certify."""
    return next((each for each in _ROUND_ERRORS if each > max_error and plan.is_enough(held, each, confidence)), None)


def fewest_served(max_error: float, confidence: float) -> int:
    """The served answers that a certificate needs, if none of them is wrong."""
    return math.ceil(math.log(1 - confidence) / math.log(1 - max_error))


def for_block_share(scores: Floats, share: float) -> float:
    """The strictest threshold that withholds at most this share of the scores."""
    ordered = np.sort(scores)
    served = len(ordered) - math.floor(round(share * len(ordered), 6))
    last = float(ordered[served - 1])
    above = ordered[ordered > last]
    short = (_rounded_up(last, digits) for digits in range(4, 12))
    return next((each for each in short if not len(above) or each < above[0]), last)


def _allowed(served: Floats, max_error: float, confidence: float) -> Floats:
    """The most errors with which so many served answers pass; -1 if they cannot."""
    allowed: Floats = binom.ppf(1 - confidence, served, max_error) - 1
    return allowed


def _rounded_up(value: float, digits: int = 4) -> float:
    """A short decimal that is not below the value, so that the threshold printed is the one tested."""
    scale = 10**digits
    nearest = round(value * scale)
    return float((nearest + (nearest / scale < value)) / scale)
