"""The figures of the overview page. All are exact counts over the audit log."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np
from sqlalchemy import Connection

from detectors.logprobs import Floats
from gateway.audit.catalog import scan
from gateway.audit.filters import Filter
from gateway.audit.labels import labelled_scores
from gateway.audit.queries import page
from gateway.audit.summary import count_by, sorted_scores, timeline

MOST_MODELS = 50
"""Clients choose model names, so there may be any number."""
_MOST_BUCKETS = 60
_HOUR, _DAY = 3600, 86400
_BUCKET_SECONDS = (60, 300, 900, _HOUR, 3 * _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 28 * _DAY, 364 * _DAY)
_KINDS = {
    "blocked": ("action", "block"),
    "escalated": ("action", "escalate"),
    "would_block": ("decision", "block"),
    "unscored": ("status", "unscored"),
}
_MOST_STOPS = 200


def models(connection: Connection, since: float | None) -> list[dict[str, Any]]:
    """The busiest models first. A call that was refused before its model was known has none."""
    calls = count_by(connection, Filter(since=since), "model")
    del calls[""]
    answered = Filter(since=since, outcome="answered")
    counts = {
        "answers": count_by(connection, answered, "model"),
        "blocked": count_by(connection, replace(answered, action="block"), "model"),
        "unscored": count_by(connection, replace(answered, status="unscored"), "model"),
    }
    return [
        {"model": model, "failed": total - counts["answers"][model], **{name: n[model] for name, n in counts.items()}}
        for model, total in calls.most_common(MOST_MODELS)
    ]


def traffic(connection: Connection, model: str, since: float | None, utc_offset: int) -> dict[str, Any]:
    """Counts for each stretch of time. Days begin at the viewer's midnight."""
    wanted, now = Filter(model=model, since=since), time.time()
    first = min(_earliest(connection, wanted) if since is None else since, now - 15 * 60)
    step = next((each for each in _BUCKET_SECONDS if now - first <= each * _MOST_BUCKETS), _BUCKET_SECONDS[-1])
    start = (first + utc_offset) // step * step - utc_offset
    edges = [start + step * n for n in range(int((now - start) // step) + 2)]
    answered = timeline(connection, replace(wanted, outcome="answered"), edges, list(_KINDS.values()))
    counts = {name: answered.counts[kind] for name, kind in _KINDS.items()}
    counts["would_block"] = np.maximum(counts["would_block"] - counts["blocked"], 0)  # in shadow mode only
    counts |= {"answers": answered.total, "failed": timeline(connection, wanted, edges).total - answered.total}
    return {"start": start, "step": step, **{name: each.tolist() for name, each in counts.items()}}


def scores(
    connection: Connection, model: str, since: float | None, score: str | None, detector: str | None
) -> dict[str, Any]:
    """For each threshold on the slider, how many answers and labels lie at or below it.

    Risks from different detector versions do not compare, so `risk` covers one version: by default the latest.
    """
    wanted = Filter(model=model, since=since, outcome="answered", kind="text")  # rules let tool calls pass
    detectors = count_by(connection, wanted, "detector")
    answers = detectors.total()
    del detectors[""]
    wanted = replace(wanted, score=score or ("risk" if detectors else "entropy"))
    if wanted.score == "risk" and detectors:
        if detector not in detectors:
            latest = page(connection, replace(wanted, above=-1), 1).records if len(detectors) > 1 else []
            detector = latest[0].record["uncertainty"]["detector"] if latest else next(iter(detectors))
        wanted, answers = replace(wanted, detector=detector), detectors[detector or ""]
    values = sorted_scores(connection, wanted)
    stops = _stops(wanted.score, values)
    labelled = np.array(labelled_scores(connection, wanted), np.float64).reshape(-1, 3)
    return {
        "score": wanted.score,
        "detector": wanted.detector,
        "detectors": sorted(detectors),
        "answers": max(answers, len(values)),  # more may have arrived between the two scans
        "scored": len(values),
        "stops": stops,
        "passed": _at_or_below(values, stops),
        "labels": _label_counts(labelled, stops),
        "random_labels": _label_counts(labelled[labelled[:, 2] == 1], stops),
    }


def _earliest(connection: Connection, wanted: Filter) -> float:
    with scan(connection, wanted, ["time"]) as matches:
        return min((float(segment.numbers("time")[mask].min()) for segment, mask in matches), default=math.inf)


def _stops(score: str, values: Floats) -> list[float]:
    """Short decimals that span the scores, less a far tail, so that the threshold shown is the one counted."""
    if score == "risk":
        return [n / 100 for n in range(101)]
    lowest = 1 if score == "perplexity" else 0
    reach = max(float(values[int(0.995 * len(values))]) - lowest, 0.1) if len(values) else 1.0
    steps = (digit * 10.0**power for power in range(-3, 308) for digit in (1, 2, 5))
    step = next(each for each in steps if reach / each <= _MOST_STOPS)
    return [round(lowest + n * step, 3) for n in range(math.ceil(reach / step / 20) * 20 + 1)]


def _label_counts(labelled: Floats, stops: list[float]) -> dict[str, Any]:
    values, wrong = labelled[:, 0], labelled[labelled[:, 1] == 1, 0]
    return {
        "total": len(values),
        "total_wrong": len(wrong),
        "passed": _at_or_below(np.sort(values), stops),
        "passed_wrong": _at_or_below(np.sort(wrong), stops),
    }


def _at_or_below(ordered: Floats, stops: list[float]) -> list[int]:
    counts: list[int] = ordered.searchsorted(stops, "right").tolist()
    return counts
