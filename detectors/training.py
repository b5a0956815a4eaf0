"""From labelled rows to a detector folder. Splits, calibration and held-out figures are the same for every method."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np
from msgspec import Struct
from threadpoolctl import threadpool_limits

from detectors.card import METHODS, READER_METHODS, Calibration, Card, HeldOut, Lengths, Provenance, Quality, Scored
from detectors.detector import Detector
from detectors.errors import InputError
from detectors.evaluation.baselines import unseen_words
from detectors.fitting import Fit, Job, grouped_folds
from detectors.folder import load_detector, method_module, replacing, write_detector, write_provenance
from detectors.logprobs import Floats
from detectors.metrics import bootstrap, calibration_error, group_codes, pr_auc, roc_auc
from detectors.probe.cache import caching
from detectors.provenance import distinctive_fingerprints, draw, is_random_sample, linked_groups, one_per_group
from detectors.regression import calibrate
from detectors.rows import Row
from detectors.training_set import choose_ranks, default_method, only_model, reads_logprobs, shortage, usable_rows

_DRAWS = 300


@dataclass(frozen=True, slots=True)
class Options:
    method: str | None = None
    set_aside: float = 0.3
    """What fraction of the groups `qualm threshold` gets, unseen by the fit."""
    top_logprobs: int | None = None
    reader: str | None = None
    classifier: str | None = None
    device: str = "auto"


class Trained(Struct):
    card: Card
    why: str
    """Why this method."""
    left_out: dict[str, int]
    """Rows that could not be used, by reason."""


def train(rows: Sequence[Row], out: Path, options: Options, say: Callable[[str], object] = lambda _: None) -> Trained:
    """Fits a detector and puts its folder at `out`, whole or not at all."""
    labelled = [row for row in rows if row.hallucinated is not None]
    if not labelled:
        raise InputError(f"none of the {len(rows)} rows has a label; give each `hallucinated`: true or false")
    method, why = (options.method, "you asked for it") if options.method else default_method(labelled)
    _check(method, options)
    say(f"Method: {method}, because {why}.")
    k = choose_ranks(labelled, method)
    k = options.top_logprobs or k
    usable, left_out = usable_rows(rows, method, k)
    model = only_model(usable, method)
    groups = linked_groups(usable)
    if problem := shortage(usable, groups):
        raise InputError(problem + _left_out_note(left_out))
    aside = set(sorted(set(groups), key=draw)[: int(len(set(groups)) * options.set_aside)])
    fitted, fitted_groups = _select(usable, groups, set(groups) - aside)
    if problem := shortage(fitted, fitted_groups):
        raise InputError(f"after setting {len(aside)} groups aside, {problem}; or pass --set-aside 0")
    job = _job(fitted, fitted_groups, method, k)
    job = replace(job, reader=options.reader, classifier=options.classifier, device=options.device)

    with replacing(out) as folder:
        fit, calibration, risks = _fit(job)
        card = Card(
            method=method,
            model=model,
            top_logprobs=k,
            reader=fit.reader,
            reader_revision=fit.reader_revision,
            calibration=calibration,
            settings=fit.settings,
            rows=len(fitted),
            groups=len(set(fitted_groups)),
            share_wrong=float(job.labels.mean()),
            set_aside_groups=len(aside),
            lengths=_lengths(job),
            sampling=_sampling(fitted),
            held_out=_held_out(job, risks),
        )
        card = write_detector(folder, card, fit.tensors, fit.files)
        provenance = Provenance(sorted({mark for own in distinctive_fingerprints(fitted) for mark in own}))
        each_group = one_per_group(zip(fitted_groups, (row.id for row in fitted), strict=True))
        provenance.folds = Scored(risks[each_group].round(4).tolist(), job.labels[each_group].tolist())
        if aside:
            with caching(options.device):
                _score_set_aside(load_detector(folder), *_select(usable, groups, aside), provenance)
        write_provenance(folder, provenance)
    return Trained(card, why, dict(left_out))


def job_for(rows: Sequence[Row], method: str, k: int) -> Job | None:
    """A job that fits on every usable row, or None if they are too few."""
    usable, _ = usable_rows(rows, method, k)
    groups = linked_groups(usable)
    return None if shortage(usable, groups) else _job(usable, groups, method, k)


def held_out_risks(rows: Sequence[Row], method: str, k: int) -> Floats | None:
    """Each row's risk from a refit at `k` ranks without its group. None if some row lacks a label or the ranks."""
    job = job_for(rows, method, k)
    return _fit(job)[2] if job and len(job.rows) == len(rows) else None


def _check(method: str, options: Options) -> None:
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}; use one of {', '.join(METHODS)}")
    if not 0 <= options.set_aside < 1:
        raise InputError("--set-aside must be a share from 0 to below 1, such as 0.3")
    if method not in READER_METHODS and (options.reader or options.classifier):
        raise InputError(f"method {method} has no reader or classifier; drop the flag, or pass --method probe or fused")
    if options.top_logprobs and not reads_logprobs(method):
        raise InputError(f"method {method} reads no logprobs; drop --top-logprobs")


def _left_out_note(left_out: Counter[str]) -> str:
    fix = "; add `messages`, or use `--method wepr`" if left_out["no_prompt"] else ""
    return f" (left out: {', '.join(f'{count} {why}' for why, count in left_out.items())}{fix})" if left_out else ""


def _select(rows: Sequence[Row], groups: Sequence[str], wanted: set[str]) -> tuple[list[Row], list[str]]:
    """In an order of their own, so that the detector does not depend on the order of the file."""
    pairs = sorted(
        (each for each in zip(groups, rows, strict=True) if each[0] in wanted), key=lambda p: (p[0], p[1].id)
    )
    return [row for _, row in pairs], [group for group, _ in pairs]


def _job(rows: list[Row], groups: list[str], method: str, k: int) -> Job:
    labels, codes = np.array([row.hallucinated for row in rows], np.bool_), group_codes(groups)
    return Job(method, rows, labels, codes, grouped_folds(labels, codes), k)


def _fit(job: Job) -> tuple[Fit, Calibration, Floats]:
    method = import_module(method_module(job.method))
    # On matrices as small as the logprob methods', BLAS threads cost many times what they save.
    with threadpool_limits(None if job.method in READER_METHODS else 1, "blas"):
        fit: Fit = method.fit(job)
        return fit, *calibrate(fit.held_out, job.labels, job.folds)


def _held_out(job: Job, risks: Floats) -> HeldOut:
    groups = job.groups.tolist()

    def quality(scores: Floats) -> Quality:
        roc, pr = (bootstrap(metric, job.labels, scores, groups, draws=_DRAWS) for metric in (roc_auc, pr_auc))
        return Quality(roc, pr)

    baselines = {"length": np.array(_sizes(job), np.float64)}
    if job.k:
        baselines = {"entropy": np.array([each.entropy.mean() for each in job.logprobs])} | baselines
    else:
        baselines = {"lexical": np.array([unseen_words(row.answer) for row in job.rows], np.float64)} | baselines
    own = quality(risks)
    own.calibration_error = calibration_error(job.labels, risks)
    lead = bootstrap(roc_auc, job.labels, risks, groups, minus=next(iter(baselines.values())), draws=_DRAWS)
    return HeldOut(own, {name: quality(scores) for name, scores in baselines.items()}, lead)


def _sizes(job: Job) -> list[int]:
    return list(map(len, job.logprobs)) if job.k else [len(row.answer.text) - row.answer.start for row in job.rows]


def _lengths(job: Job) -> Lengths:
    sizes = sorted(_sizes(job))
    return Lengths("tokens" if job.k else "characters", sizes[0], sizes[len(sizes) // 2], sizes[-1])


def _sampling(rows: Sequence[Row]) -> list[dict[str, object]]:
    seen = Counter(json.dumps(row.sampling, sort_keys=True) for row in rows if row.sampling)
    return [json.loads(settings) for settings, _ in seen.most_common(10)]


def _score_set_aside(detector: Detector, rows: list[Row], groups: list[str], provenance: Provenance) -> None:
    drawn = [(group, row) for group, row in zip(groups, rows, strict=True) if is_random_sample(row)]
    provenance.picked_by_score = len(set(groups)) - len({group for group, _ in drawn})
    for position in one_per_group((group, row.id) for group, row in drawn):
        row = drawn[position][1]
        provenance.set_aside.risks.append(detector.find(row.answer).risk)
        provenance.set_aside.wrong.append(bool(row.hallucinated))
