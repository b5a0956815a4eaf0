import math

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from detectors.fitting import grouped_folds
from detectors.metrics import bootstrap, calibration_error, calibration_noise, pr_auc, roc_auc, roc_curve

RANDOM = np.random.default_rng(0)
WRONG = RANDOM.random(200) < 0.3
SCORES = (RANDOM.normal(size=200) + WRONG).round(1)


def test_agrees_with_scikit_learn_on_tied_scores():
    assert roc_auc(WRONG, SCORES) == pytest.approx(roc_auc_score(WRONG, SCORES))
    assert pr_auc(WRONG, SCORES) == pytest.approx(average_precision_score(WRONG, SCORES))
    assert np.trapezoid(*roc_curve(WRONG, SCORES)[::-1]) == pytest.approx(roc_auc(WRONG, SCORES))
    assert math.isnan(roc_auc([True, True], [1, 2]))


def test_calibration_error():
    assert calibration_error([0, 1, 1, 1], [0.25, 0.25, 1.0, 1.0]) == pytest.approx(0.125)


def test_copies_within_a_group_do_not_narrow_the_interval():
    alone = bootstrap(roc_auc, WRONG, SCORES, draws=200)
    copied = bootstrap(roc_auc, WRONG.repeat(5), SCORES.repeat(5), np.arange(200).repeat(5).tolist(), draws=200)
    assert alone.low < alone.value < alone.high
    assert (copied.low, copied.high) == pytest.approx((alone.low, alone.high))


def test_folds_keep_groups_whole_and_share_the_rare_class():
    groups = np.arange(50).repeat(2)
    folds = grouped_folds(groups < 5, groups)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(100))
    for train, test in folds:
        assert not set(groups[train]) & set(groups[test])
        assert (groups[test] < 5).sum() == 2


def test_calibration_noise_is_what_exact_risks_show_by_chance():
    # The mean absolute deviation of a normal variable is sqrt(2 / pi) of its standard deviation.
    assert calibration_noise([0.5] * 400) == pytest.approx((2 / np.pi) ** 0.5 * 0.025, rel=0.15)
