"""Prometheus metrics. No label takes a value that a client chooses."""

import os
from functools import cache
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from gateway.audit.record import Record

_CHOICES = Counter(
    "qualm_choices", "Choices, by how they ended and what the rules decided", ("api", "outcome", "decision")
)
_UNSCORED = Counter("qualm_unscored", "Answers without a score", ("reason",))
_RISK = Histogram("qualm_risk", "Risk of each answer", buckets=[n / 10 for n in range(1, 10)])
_ENTROPY = Histogram(
    "qualm_entropy", "Entropy of each answer, in bits", buckets=(0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)
)
_OVERHEAD = Histogram(
    "qualm_overhead_seconds",
    "Time that a call spent in the gateway before its audit commit, the probe included",
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5),
)
IN_FLIGHT = Gauge("qualm_in_flight", "Requests in flight", multiprocess_mode="livesum")
AUDIT_BACKLOG = Gauge("qualm_audit_backlog", "Records that wait for a commit", multiprocess_mode="livesum")
AUDIT_READY = Gauge("qualm_audit_ready", "1 while every worker can write to the log", multiprocess_mode="livemin")
AUDIT_LOST = Counter("qualm_audit_lost", "Records that could not be written")
RELOADS = Counter("qualm_reloads", "Reloads of the config, by worker", ("result",))


def observe(record: Record) -> None:
    note = record.uncertainty
    _child(_CHOICES, record.api, record.outcome, record.decision).inc()
    if record.outcome != "answered":
        return
    _OVERHEAD.observe(record.overhead_seconds)
    if note.status != "scored":
        _child(_UNSCORED, note.reason).inc()
    if note.risk is not None:
        _RISK.observe(note.risk)
    if "entropy" in note.scores:
        _ENTROPY.observe(note.scores["entropy"])


def render() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


@cache
def _child(metric: Counter, *labels: Any) -> Counter:
    return metric.labels(*labels)
