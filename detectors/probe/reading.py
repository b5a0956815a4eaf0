"""What the reader and the heads make of an answer."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

FEATURES_VERSION = 1
"""Rises with any change to what a `Reading` holds, which voids cached readings and fitted detectors."""

CONTEXT, ANSWER, COPY, PEAK = range(4)
Halves = NDArray[np.float16]
Singles = NDArray[np.float32]


class Reading(NamedTuple):
    """A row for each of the reader's tokens in the judged part of the answer."""

    offsets: NDArray[np.int64]
    """The token's start and end in the text."""
    hidden: Halves
    """By token, layer and width: the states after the last layer that runs, and after one a little before it."""
    attention: Halves
    """By token, kind, layer and head. The kinds are the share that goes to the CONTEXT (the lookback ratio), to the
    ANSWER so far, to places in the context that the next token could COPY, and to the PEAK token of the context."""
    match: Halves
    """By token and layer: the cosine between the token's value vector and the nearest one in the context."""


class Opinion(Struct):
    """A head's view of a reading. The lists have an entry for each token, or none if the head cannot tell."""

    logit: float
    starts: list[int] = []
    ends: list[int] = []
    dips: list[float] = []
    """How far each token's logit lies below the answer's."""


def smooth(values: Singles, width: int) -> Singles:
    """The moving mean over an odd number of tokens."""
    return np.convolve(np.pad(values, width // 2, mode="edge"), np.full(width, 1 / width, np.float32), "valid")
