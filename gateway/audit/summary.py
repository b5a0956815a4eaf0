"""Exact counts over many records, from the catalog."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from gateway.audit.catalog import scan
from gateway.audit.filters import Filter


class Timeline(NamedTuple):
    total: NDArray[np.int64]
    counts: dict[tuple[str, str], NDArray[np.int64]]


def count_by(connection: Connection, wanted: Filter, column: str) -> Counter[str]:
    """How many matches have each value of one of `schema.WORDS`."""
    counts: Counter[str] = Counter()
    with scan(connection, wanted, [column]) as matches:
        for segment, mask in matches:
            names, codes = segment.words(column)
            counts.update(dict(zip(names, np.bincount(codes[mask], minlength=len(names)).tolist(), strict=True)))
    return +counts


def timeline(
    connection: Connection, wanted: Filter, edges: Sequence[float], kinds: Sequence[tuple[str, str]] = ()
) -> Timeline:
    """Matches between each pair of rising times: all, and those of each kind, such as `("action", "block")`."""
    bounds, size = np.asarray(edges), len(edges) + 1
    total, counts = np.zeros(size, np.int64), {kind: np.zeros(size, np.int64) for kind in kinds}
    with scan(connection, wanted, ["time", *(column for column, _ in kinds)]) as matches:
        for segment, mask in matches:
            bins = bounds.searchsorted(segment.numbers("time"), "right")
            total += np.bincount(bins[mask], minlength=size)
            for kind, found in counts.items():
                found += np.bincount(bins[mask & segment.equals(*kind)], minlength=size)
    return Timeline(total[1:-1], {kind: found[1:-1] for kind, found in counts.items()})


def sorted_scores(connection: Connection, wanted: Filter) -> NDArray[np.float64]:
    """`wanted.score` of each match that has one, for histograms and quantiles. Eight bytes a record."""
    with scan(connection, wanted, [wanted.score]) as matches:
        parts = [segment.numbers(wanted.score)[mask] for segment, mask in matches]
    values: NDArray[np.float64] = np.concatenate([np.empty(0), *parts])
    values = values[~np.isnan(values)]
    values.sort()
    return values
