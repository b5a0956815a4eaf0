"""Scores for how likely an LLM's answer is made up. Numbers in, scores out; no HTTP.

- A *draft* is one choice of a reply while it arrives: pieces of text and raw logprobs.
- An *answer* is a finished draft: its text, and the logprobs of the tokens that spell it.
- A *detector* is a fitted model that reads an answer and returns a *finding*.
- The *annotation* (`Uncertainty`) joins the label-free scores and the findings.
"""
