"""Chooses a threshold from rows: certified from labels, or uncertified from the share to block."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from detectors.detector import Detector
from detectors.errors import InputError
from detectors.folder import read_provenance
from detectors.provenance import draw, fitted_on, is_random_sample, linked_groups, one_per_group
from detectors.row_scores import OTHER_MODEL, score_row
from detectors.rows import Row, count_models, list_models
from detectors.thresholds import Plan, Sample, certify, fewest_served, for_block_share, laxer_error, more_labels
from detectors.training_set import lacks_prompt

SCORES = ("risk", "entropy", "epr", "perplexity")
_PICKED = "not_sampled_at_random"
_PLANNING_SHARE = 0.25
"""Without a detector's training folds, this share of the groups plans the test and is no part of it."""
_FEWEST_TO_ESTIMATE = 50
"""Fewer labels than this say nothing of how many more it takes."""


class Choice(Struct, kw_only=True):
    score: str
    threshold: float | None = None
    certified: bool = False
    detector: str | None = None
    """The name and version whose risks were read."""
    top_logprobs: int | None = None
    """The K at which a label-free score was read."""
    max_error: float | None = None
    confidence: float | None = None
    answers: int = 0
    served: int | None = None
    wrong_served: int | None = None
    share_served: float | None = None
    more_labels: int | None = None
    """About how many more would probably do. None if the scores do not single out answers that are so seldom wrong."""
    is_guess: bool = False
    """There were too few labels to estimate from, so `more_labels` is only a start."""
    laxer_error: float | None = None
    """A `max_error` that these labels would probably certify, judged without a look at them."""
    fewest_served: int | None = None
    models: dict[str, int] = {}
    """How many of the rows read name each model."""
    left_out: dict[str, int] = {}


@dataclass(slots=True)
class Scorer:
    """Reads one score from each row, and makes sure that all of them are on one scale."""

    score: str
    detector: Detector | None = None
    any_model: bool = False
    source: str | None = None
    k: int | None = None
    models: Counter[str] = field(default_factory=Counter)

    def read(self, row: Row) -> float:
        """NaN if the row has no such score."""
        answer, stored = row.answer, row.uncertainty or {}
        self.models[row.model or ""] += 1
        if self.score != "risk":
            if answer.logprobs is not None:
                return self._label_free(answer.logprobs.scores(), answer.logprobs.k)
            return self._label_free(stored.get("scores"), stored.get("top_logprobs"))
        if self.detector is None:
            return self._stored_risk(row)
        if answer.logprobs is None and (not answer.text or self.detector.top_logprobs) and stored:
            return self._stored_risk(row) if _version(stored.get("detector")) == self.detector.version else math.nan
        note = score_row(row, {self.detector.method: self.detector}, any_model=self.any_model)
        if note.reason == OTHER_MODEL:
            raise InputError(
                f"row {row.id!r} is from model {row.model!r}, and the detector is for {self.detector.model!r}; "
                "pick that model's answers with --model, or add --any-model if the two names are one model"
            )
        return _number(note.risk)

    def _label_free(self, scores: object, k: object) -> float:
        value = _number(scores.get(self.score) if isinstance(scores, dict) else None)
        if not math.isnan(value) and type(k) is int and self.score != "perplexity":
            if self.score == "epr" and self.k not in (None, k):
                raise InputError(f"`epr` grows with K, and the rows have K={self.k} and K={k}; use --score entropy")
            self.k = max(self.k or 0, k)
        return value

    def _stored_risk(self, row: Row) -> float:
        stored = row.uncertainty or {}
        value, source = _number(stored.get("risk")), stored.get("detector")
        if not math.isnan(value) and isinstance(source, str):
            if self.source and _version(self.source) != _version(source):
                raise InputError(f"the rows hold risks from {self.source} and {source}; choose one with --detector DIR")
            self.source = self.source or source
        return value

    def choice(self, left_out: Counter[str]) -> Choice:
        source = self.source or (f"{self.detector.method}@{self.detector.version}" if self.detector else None)
        models = dict(count_models(self.models.elements()))
        return Choice(score=self.score, detector=source, top_logprobs=self.k, models=models, left_out=dict(+left_out))


def by_block_share(rows: Iterable[Row], scorer: Scorer, share: float) -> Choice:
    values = np.frombuffer(array("d", map(scorer.read, rows)))
    scores = values[~np.isnan(values)]
    if not len(scores):
        fix = "pass --detector DIR, or --score entropy" if scorer.score == "risk" else "use rows with logprobs"
        if scorer.detector:
            fix = "give answers that this detector can read, such as `qualm audit export --evidence`"
        raise InputError(f"none of the {len(values)} rows has a value for `{scorer.score}`; {fix}")
    if len(scores) < (needed := math.ceil(round(1 / share, 6))):
        raise InputError(f"{len(scores)} scored answers are too few to block {share:g} of them; give {needed} or more")
    choice = scorer.choice(Counter(unscored=len(values) - len(scores)))
    choice.threshold = for_block_share(scores, share)
    choice.answers, choice.served = len(scores), int((scores <= choice.threshold).sum())
    choice.share_served = choice.served / choice.answers
    return choice


def by_max_error(
    rows: Iterable[Row] | None, scorer: Scorer, folder: str | None, max_error: float, confidence: float
) -> Choice:
    """Certifies from `rows`, or else from the groups that training set aside in `folder`."""
    left_out = Counter[str]()
    provenance = read_provenance(folder) if folder else None
    if rows is not None:
        sample = _sample(rows, scorer, folder, left_out)
    elif provenance and (provenance.set_aside.risks or provenance.picked_by_score):
        sample = Sample.of(provenance.set_aside.risks, provenance.set_aside.wrong)
        left_out[_PICKED] = provenance.picked_by_score
    else:
        raise InputError(
            "no groups were set aside when this detector was trained; give a FILE of labelled answers "
            "that it was not fitted on, or train again with --set-aside 0.3"
        )
    if np.isnan(sample.scores).all():
        raise InputError(_nothing_usable(left_out + Counter(unscored=len(sample)), max_error, confidence))
    if not (folder or scorer.any_model) and len(models := count_models(scorer.models.elements())) > 1:
        raise InputError(
            f"the rows come from {list_models(models)}. `{scorer.score}` has another scale for each; "
            "pick one with --model, or add --any-model to certify this very mix"
        )
    if provenance:
        planning, kept = Sample.of(provenance.folds.risks, provenance.folds.wrong), 1.0
    else:
        planning, sample = sample.split(math.ceil(len(sample) * _PLANNING_SHARE))
        left_out["used_for_planning"], kept = len(planning), 1 - _PLANNING_SHARE
    choice = scorer.choice(left_out)
    choice.max_error, choice.confidence, choice.answers = max_error, confidence, len(sample)
    plan = None if np.isnan(planning.scores).all() else Plan(planning)
    if plan and (found := certify(sample, plan, max_error, confidence)):
        choice.certified, choice.threshold = True, found.threshold
        choice.served, choice.wrong_served, choice.share_served = found.served, found.wrong, found.served / len(sample)
        return choice
    choice.fewest_served = fewest_served(max_error, confidence)
    if len(planning) + len(sample) < _FEWEST_TO_ESTIMATE:
        choice.more_labels, choice.is_guess = max(choice.fewest_served, _FEWEST_TO_ESTIMATE), True
    else:
        belief = Plan(planning + sample)
        # Training folds plan every later test too; a planning share is drawn afresh from all the labels.
        more = more_labels(sample, plan if plan and provenance else belief, belief, max_error, confidence)
        choice.more_labels = more and 10 * math.ceil(more / kept / 10)
        choice.laxer_error = laxer_error(plan, len(sample), max_error, confidence) if plan else None
    return choice


def _sample(rows: Iterable[Row], scorer: Scorer, folder: str | None, left_out: Counter[str]) -> Sample:
    """One labelled row a group, in an arbitrary order."""
    was_fitted = fitted_on(folder) if folder else lambda _: False
    usable = []
    for row in rows:
        if row.hallucinated is None:
            left_out["no_label"] += 1
        elif was_fitted(row):
            left_out["fitted_on"] += 1
        elif not is_random_sample(row):
            left_out[_PICKED] += 1
        elif scorer.detector and scorer.detector.top_logprobs and lacks_prompt(row.answer, scorer.detector.method):
            left_out["no_prompt"] += 1
        else:
            usable.append(row)
    groups = linked_groups(usable)
    positions = one_per_group(zip(groups, (row.id for row in usable), strict=True))
    left_out["same_group"] = len(usable) - len(positions)
    chosen = [usable[position] for position in sorted(positions, key=lambda position: draw(groups[position]))]
    return Sample.of(list(map(scorer.read, chosen)), [bool(row.hallucinated) for row in chosen])


def _nothing_usable(left_out: Counter[str], max_error: float, confidence: float) -> str:
    causes = {
        "no_label": "have no label (without labels, use --block-share)",
        "fitted_on": "are rows or groups that the detector was fitted on",
        _PICKED: "were not sampled at random, so their labels may have been picked by score "
        "(label the random sample in the console)",
        "no_prompt": "have no `messages`, which the detector reads in the gateway",
        "unscored": "have no such score",
    }
    counted = "; ".join(f"{left_out[name]} {cause}" for name, cause in causes.items() if left_out[name])
    return (
        f"cannot certify, because no row is usable: {counted or 'there are no rows'}. "
        f"It needs at least {fewest_served(max_error, confidence)} more labels, and usually several hundred"
    )


def _number(value: object) -> float:
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else math.nan


def _version(source: object) -> str:
    return str(source).rpartition("@")[2]
