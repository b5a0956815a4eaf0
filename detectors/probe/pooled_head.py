"""The head of `pooled-probe`: pool the tokens, reduce to 30 numbers, classify. Only TabPFN needs its library here."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.errors import InputError
from detectors.logprobs import Floats
from detectors.probe.prompt import Case
from detectors.probe.reading import CONTEXT, Opinion, Reading, Singles
from detectors.probe.source import require

Tensors = Mapping[str, NDArray[Any]]
NEIGHBOURS = 15

POOLINGS: dict[str, Callable[[Reading], Singles]] = {
    "mean": lambda reading: reading.hidden.mean(axis=0, dtype=np.float32).ravel(),
    "max": lambda reading: reading.hidden.astype(np.float32).max(axis=0).ravel(),
    "last": lambda reading: reading.hidden[-1].astype(np.float32).ravel(),
    "lookback": lambda reading: reading.attention[:, CONTEXT].mean(axis=0, dtype=np.float32).ravel(),
    "joined": lambda reading: np.concatenate([POOLINGS[name](reading) for name in ("mean", "lookback")]),
}


class PooledHead:
    def __init__(self, settings: Mapping[str, Any], tensors: Tensors) -> None:
        self._settings, self._tensors = settings, tensors

    def warm(self) -> None:
        if self._settings["classifier"] == "tabpfn":
            _ = self._tabpfn

    def judge(self, case: Case, reading: Reading) -> Opinion:
        if self._settings["classifier"] == "attention":
            return Opinion(attended_logit(self._tensors, reading))
        pooled = POOLINGS[self._settings["pooling"]](reading)
        return Opinion(float(self.logits(reduce(self._tensors, pooled[None]))[0]))

    def logits(self, reduced: Singles) -> Floats:
        tensors, classifier = self._tensors, self._settings["classifier"]
        if classifier == "logistic":
            logits: Floats = reduced.dot(tensors["weights"])
        elif classifier == "catboost":  # every node of a level shares one split, so the splits spell a leaf's number
            sides = reduced[:, tensors["columns"]] > tensors["borders"]
            leaves = sides @ (1 << np.arange(sides.shape[-1]))
            logits = tensors["leaves"][np.arange(leaves.shape[1]), leaves].sum(axis=1)
        else:
            chance = self._tabpfn.predict_proba(reduced)[:, 1].astype(np.float64).clip(1e-6, 1 - 1e-6)
            return np.log(chance / (1 - chance))  # type: ignore[no-any-return]
        return logits + float(tensors["bias"][0])

    @cached_property
    def _tabpfn(self) -> Any:
        """TabPFN saves with pickle, so the folder holds its training table, and it is fitted again."""
        require("tabpfn")
        from tabpfn import TabPFNClassifier
        from tabpfn.constants import ModelVersion

        # Later weights, the library's default, are for non-commercial use and need a login.
        classifier = TabPFNClassifier.create_default_for_version(ModelVersion.V2, ignore_pretraining_limits=True)
        try:
            return classifier.fit(self._tensors["table"], self._tensors["labels"])
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"cannot load TabPFN's v2 weights ({type(error).__name__}); put {classifier.model_path} in place from "
                "Prior-Labs/TabPFN-v2-clf on the Hugging Face Hub, or choose another --classifier"
            ) from error


def reduce(tensors: Tensors, pooled: Singles) -> Singles:
    standard: NDArray[Any] = (pooled - tensors["centre"]) / tensors["spread"]
    reduced: Singles = standard @ tensors["axes"] if "axes" in tensors else place(tensors, standard)
    return reduced


def place(tensors: Tensors, standard: Singles, skip: int = 0) -> Singles:
    """Puts rows among their nearest neighbours in a UMAP embedding, as the first step of UMAP's `transform` does."""
    anchors = tensors["anchors"]
    squares = (standard**2).sum(axis=1)[:, None] - 2 * standard @ anchors.T + (anchors**2).sum(axis=1)
    nearest = np.argsort(squares, axis=1)[:, skip : skip + NEIGHBOURS]
    distances = np.sqrt(np.take_along_axis(squares, nearest, axis=1).clip(0))
    beyond = distances - distances[:, :1]
    weights = np.exp(-beyond / (beyond.mean(axis=1, keepdims=True) + 1e-6))
    placed: Singles = np.einsum("rn,rnd->rd", weights / weights.sum(axis=1)[:, None], tensors["embedding"][nearest])
    return placed


def attended_logit(tensors: Tensors, reading: Reading) -> float:
    """The attention-pooling probe: a learnt query weighs the tokens' scores."""
    states = (reading.hidden[:, -1] - tensors["centre"]) / tensors["spread"]
    keys = states @ tensors["query"]
    return float(np.average(states @ tensors["weights"], weights=np.exp(keys - keys.max())) + tensors["bias"][0])
