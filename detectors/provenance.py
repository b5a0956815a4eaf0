"""Recognises the rows that a detector was fitted on, from fingerprints that hold no text."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from detectors.folder import read_provenance
from detectors.rows import Row, question_group

_MOST_SHARING = 5
"""A question or answer that more groups than this share is a template, and identifies none of them."""


def fingerprints(row: Row) -> list[str]:
    """Of the row's group, of its question, and of its logprobs, which survive an export without text.

    Ids are left out: unrelated files number their rows alike.
    """
    answer = row.answer
    marks = {row.group, question_group(answer.messages, answer.context) or row.group}
    # A short, sure answer's few logprobs could be another answer's too.
    if answer.logprobs is not None and np.count_nonzero(answer.logprobs.chosen < -1e-3) >= 3:
        marks.add(answer.logprobs.chosen.astype("<f4").tobytes().hex())
    return sorted(_digest(mark).hex() for mark in marks)


def distinctive_fingerprints(rows: Sequence[Row]) -> list[list[str]]:
    marks = list(map(fingerprints, rows))
    pairs = {(mark, row.group) for row, own in zip(rows, marks, strict=True) for mark in own}
    sharing = Counter(mark for mark, _ in pairs)
    return [
        [mark for mark in own if sharing[mark] <= _MOST_SHARING or mark == _digest(row.group).hex()]
        for row, own in zip(rows, marks, strict=True)
    ]


def fitted_on(detector: str | os.PathLike[str]) -> Callable[[Row], bool]:
    """A test of whether the detector was fitted on a row, or on another of its group or question."""
    fitted = set(read_provenance(detector).fitted)
    return lambda row: not fitted.isdisjoint(fingerprints(row))


def draw(group: str) -> bytes:
    """Sorts groups into an order that is arbitrary, but the same in every run and for every order of the rows."""
    return _digest(f"draw {group}")


def linked_groups(rows: Sequence[Row]) -> list[str]:
    """Each row's group, merged with those that share its question or answer: they must not straddle a split."""
    parents: dict[str, str] = {}

    def root(mark: str) -> str:
        while (parent := parents.setdefault(mark, mark)) != mark:
            parents[mark] = parents[parent]
            mark = parent
        return mark

    marks = distinctive_fingerprints(rows)
    for own in marks:
        roots = sorted(map(root, own))
        parents.update(dict.fromkeys(roots, roots[0]))
    return [root(own[0]) for own in marks]


def one_per_group(rows: Iterable[tuple[str, str]]) -> list[int]:
    """Of (group, id) pairs, the position of one in each group, chosen without regard to order, score or label."""
    chosen: dict[str, tuple[bytes, int]] = {}
    for position, (group, name) in enumerate(rows):
        candidate = (draw(f"{group} {name}"), position)
        chosen[group] = min(candidate, chosen.get(group, candidate))
    return sorted(position for _, position in chosen.values())


def is_random_sample(row: Row) -> bool:
    """False if the row may have been labelled because of its score. Served answers must say that they were not."""
    if row.sampled_at_random is not None:
        return row.sampled_at_random
    return row.uncertainty is None and bool(row.answer.text or row.answer.logprobs is None)


def _digest(mark: str) -> bytes:
    return hashlib.blake2b(mark.encode(errors="surrogatepass"), digest_size=6).digest()
