"""The head of `probe` and `fused`: a linear score for each token, one for the answer, and a blend of the two."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.logprobs import Floats
from detectors.probe import lexical
from detectors.probe.prompt import Case
from detectors.probe.reading import Opinion, Reading, Singles, smooth

_CALM_LOGIT = -4.0


def token_features(reading: Reading, flags: Singles) -> Singles:
    count = len(flags)
    shares = np.log(reading.attention.reshape(count, -1).astype(np.float32) + 1e-3)
    features: Singles = np.hstack([reading.hidden.reshape(count, -1), shares, reading.match, flags])
    return features


def emphasis(reading: Reading) -> Singles:
    """How freely each feature may be used. The few model-free ones would drown among thousands."""
    sizes = [reading.hidden[0].size, reading.attention[0].size, reading.match[0].size, lexical.COUNT]
    return np.repeat(np.array([1, 1.5, 3, 4], np.float32), sizes)


def answer_features(reading: Reading, features: Singles, flags: Singles) -> Singles:
    """The mean is mostly of the words that the context lacks."""
    weights = flags[:, lexical.NEW_STEM] + 0.05
    return np.concatenate([np.einsum("tf,t->f", features, weights / weights.sum()), reading.hidden[-1, -1]])


def suspicion(scores: Singles) -> Singles:
    """Rises both for one wrong word and for a long unsupported clause."""
    return (smooth(scores, 3) + smooth(scores, 15)) / 2


def signals(peak: float, overall: float, flags: Singles) -> Floats:
    """What the blend weighs."""
    return np.array([peak, overall, np.log1p(flags[:, lexical.FIRST_USE].sum()), np.log(len(flags))])


def dips(scores: Singles, logit: float, slope: float, calm: float) -> Singles:
    """However risky the answer, a token that scores `calm`, as supported ones do, gets a low risk."""
    peak = float(scores.max())
    return (peak - scores) * max(slope, (logit - _CALM_LOGIT) / max(peak - calm, 1 / slope))


class TokenHead:
    def __init__(self, tensors: Mapping[str, NDArray[Any]]) -> None:
        """Each line is its weights followed by its bias."""
        self._token, self._answer, self._blend = tensors["token"], tensors["answer"], tensors["blend"]
        self._slope, self._calm = tensors["dips"].tolist()

    def warm(self) -> None:
        pass

    def judge(self, case: Case, reading: Reading) -> Opinion:
        flags = lexical.token_flags(case, reading.offsets)
        features = token_features(reading, flags)
        # einsum stays off BLAS, whose idle threads would spin on the reader's cores.
        scores = suspicion(np.einsum("tf,f->t", features, self._token[:-1]) + self._token[-1])
        overall = answer_features(reading, features, flags) @ self._answer[:-1] + self._answer[-1]
        logit = signals(scores.max(), overall, flags) @ self._blend[:-1] + self._blend[-1]
        starts, ends = reading.offsets.T.tolist()
        return Opinion(float(logit), starts, ends, dips(scores, float(logit), self._slope, self._calm).tolist())
