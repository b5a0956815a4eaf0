"""Penalised logistic regression, with the penalty and the calibration chosen by grouped cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from detectors.card import Calibration
from detectors.fitting import Folds, grouped_folds
from detectors.logprobs import Floats
from detectors.metrics import Indexes, Labels


@dataclass(frozen=True, slots=True)
class Linear:
    weights: Floats
    bias: float
    penalty: float

    def logits(self, features: Floats) -> Floats:
        logits: Floats = features @ self.weights + self.bias
        return logits


@dataclass(frozen=True, slots=True)
class Regression:
    """The penalty pulls the weights of standardised features toward `prior`."""

    penalties: Sequence[float]
    prior: ArrayLike = 0.0
    stiffness: ArrayLike = 1.0
    """Multiplies the penalty, for each feature."""
    lowest: float = -np.inf
    least_spread: ArrayLike = 1e-3
    """Keeps a feature that hardly varies in training from getting a huge weight."""

    def tune(self, features: Floats, labels: Labels, groups: Indexes) -> Linear:
        """The fit whose penalty has the least held-out log loss."""
        folds = grouped_folds(labels, groups)

        def loss(penalty: float) -> float:
            return sum(
                log_loss(labels[test], self.fit(features[train], labels[train], penalty).logits(features[test]))
                for train, test in folds
            )

        return self.fit(features, labels, min(self.penalties, key=loss))

    def fit(self, features: Floats, labels: Labels, penalty: float) -> Linear:
        centre, spread = features.mean(axis=0), np.maximum(features.std(axis=0), self.least_spread)
        count = features.shape[1]
        standard = np.c_[(features - centre) / spread, np.ones(len(features))]
        prior = np.r_[np.broadcast_to(self.prior, count), 0.0]
        pull = np.r_[np.broadcast_to(self.stiffness, count) * penalty, 0.01]

        def objective(weights: Floats) -> tuple[float, Floats]:
            logits, offset = standard @ weights, weights - prior
            loss = log_loss(labels, logits) + pull @ offset**2 / 2
            return loss, (expit(logits) - labels) @ standard + pull * offset

        bounds = Bounds(np.r_[np.full(count, self.lowest), -np.inf])
        found = minimize(objective, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
        weights = found[:-1] / spread
        return Linear(weights, float(found[-1] - centre @ weights), penalty)


def calibrate(logits: Floats, labels: Labels, folds: Folds) -> tuple[Calibration, Floats]:
    """Platt scaling of held-out logits, if it beats leaving them alone; and each row's risk, from the other folds."""
    scaled = np.empty_like(logits)
    for train, test in folds:
        fold = _platt(logits[train], labels[train])
        scaled[test] = fold.slope * logits[test] + fold.intercept
    if log_loss(labels, scaled) < log_loss(labels, logits):
        return _platt(logits, labels), Calibration().risks(scaled)
    return Calibration(), Calibration().risks(logits)


def log_loss(labels: Labels, logits: Floats) -> float:
    return float(np.logaddexp(0, np.where(labels, -logits, logits)).sum())


def _platt(logits: Floats, labels: Labels) -> Calibration:
    # The slope stays above 0, so that calibration never reverses or erases a ranking.
    line = Regression((), lowest=0.01).fit(logits[:, None], labels, penalty=0.1)
    return Calibration(float(line.weights[0]), line.bias)
