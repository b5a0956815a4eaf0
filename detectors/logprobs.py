"""The numbers behind every score: each token's logprob and those of its top-K alternatives."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

UNLISTED = -9999.0
"""Fills the ranks that an upstream did not list."""
FLOOR = -99.0
"""Providers write -100, -9999 or -3.4e38 for "too small to say". Nothing at or below this is a measurement."""
RARE = math.log(1e-6)
"""Stands for a floor on a chosen token when its list gives no better bound."""
SAMPLING_POOL = 50
"""The unlisted mass is spread over this many tokens, less the listed ones."""
NEGLIGIBLE_MASS = 1e-3

_BITS = -1 / math.log(2)
_ones = lru_cache(np.ones)


class Logprobs:
    """`chosen` holds one natural logprob a token, and `top` one row a token, sorted downward."""

    __slots__ = ("chosen", "contributions", "entropy", "epr", "mass", "p", "top", "unlisted")

    def __init__(self, chosen: Floats, top: Floats) -> None:
        self.chosen = chosen
        self.top = top
        self.p: Floats = np.exp(top)
        self.contributions: Floats = self.p * top
        """-p log2 p for each token and rank."""
        self.contributions *= _BITS
        ones = _ones(top.shape[1])
        self.mass: Floats = self.p.dot(ones)
        self.unlisted: Floats = np.maximum(1.0 - self.mass, 1e-300)
        self.epr: Floats = self.contributions.dot(ones)
        is_full = not top.size or min(top[:, -1].tolist()) > FLOOR
        pool = max(SAMPLING_POOL - len(ones), 1) if is_full else np.maximum(SAMPLING_POOL - (top > FLOOR).dot(ones), 1)
        self.entropy: Floats = self.epr - self.unlisted * np.log2(self.unlisted / pool)

    def __len__(self) -> int:
        return len(self.chosen)

    @property
    def k(self) -> int:
        return int(self.top.shape[1])

    def take(self, tokens: Any) -> Self:
        """The tokens that a slice or a list of indexes names."""
        return type(self)(self.chosen[tokens], self.top[tokens])

    def up_to(self, k: int) -> Self:
        return self if self.k <= k else type(self)(self.chosen, self.top[:, :k].copy())

    def at_k(self, k: int) -> Self | None:
        """Exactly `k` ranks a token, or None if a token lacks ranks that could hold more than negligible mass."""
        found = self
        if k < self.k:
            found = self.up_to(k)
        elif k > self.k:
            top = np.full((len(self), k), UNLISTED)
            top[:, : self.k] = self.top
            found = type(self)(self.chosen, top)
        last = found.top[:, -1]
        return found if min(last.tolist()) > FLOOR or found.unlisted[last <= FLOOR].max() <= NEGLIGIBLE_MASS else None

    def scores(self) -> dict[str, float]:
        """The label-free scores. Without alternatives there is only `perplexity`."""
        return self.means(self.sums())

    def sums(self) -> dict[str, float]:
        """Totals that can be added up over the pieces of an answer."""
        sums = {"count": len(self), "logprob": sum(self.chosen.tolist())}
        return sums | {"epr": sum(self.epr.tolist()), "entropy": sum(self.entropy.tolist())} if self.k else sums

    @staticmethod
    def means(sums: Mapping[str, float]) -> dict[str, float]:
        scores = {name: sums[name] / sums["count"] for name in ("epr", "entropy") if name in sums}
        scores["perplexity"] = math.exp(-sums["logprob"] / sums["count"])
        return scores

    def is_degenerate(self) -> bool:
        """Whether these cannot be a model's own probabilities.

        A model that is really sure still lists runners-up with tiny logprobs, or a chosen logprob just under 0.
        Servers that report after greedy sampling give exactly 0 or a floor and nothing beside it, and speculative
        decoding does so after the first token.
        """
        chosen = self.chosen.tolist()
        if max(chosen) > 0.01 or max(self.mass.tolist()) > 1.05:
            return True
        first = 1 if len(chosen) > 3 else 0
        return {0.0, RARE}.issuperset(chosen[first:]) and not (self.top[first:, 1:] > FLOOR).any()
