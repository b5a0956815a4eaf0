"""Scores for how likely an LLM's answer is made up. Numbers in, scores out; no HTTP.

- A *draft* is one choice of a reply while it arrives: pieces of text and raw logprobs.
- An *answer* is a finished draft: its text, and the logprobs of the tokens that spell it.
- A *detector* is a fitted model that reads an answer and returns a *finding*.
- The *annotation* (`Uncertainty`) joins the label-free scores and the findings.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detectors.api import entropy, epr, load_detector, perplexity, score, score_choices

__all__ = ["entropy", "epr", "load_detector", "perplexity", "score", "score_choices"]


def __getattr__(name: str) -> Any:
    # Importing numpy here would slow every command that only needs `detectors.errors`.
    if name in __all__:
        return getattr(import_module("detectors.api"), name)
    raise AttributeError(f"module 'detectors' has no attribute {name!r}")
