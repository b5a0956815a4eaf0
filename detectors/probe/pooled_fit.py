"""Fits `pooled-probe`, the method of Belikova et al. (2025), and its baseline, the attention-pooling probe."""

import json
import re
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.decomposition import PCA

from detectors.errors import InputError
from detectors.fitting import Fit, Job
from detectors.logprobs import Floats
from detectors.metrics import Indexes, Labels, roc_auc
from detectors.probe.corpus import Corpus
from detectors.probe.pooled_head import NEIGHBOURS, POOLINGS, PooledHead, attended_logit, place, reduce
from detectors.probe.reading import Singles
from detectors.probe.source import require
from detectors.regression import Regression, log_loss

Arrays = dict[str, NDArray[Any]]
DIMENSIONS = 30
REDUCTIONS = ("pca", "umap")
CLASSIFIERS = ("logistic", "catboost", "tabpfn")
_ALIASES = {"logreg": "logistic", "logistic-regression": "logistic", "tabpfnv2": "tabpfn"}
_DEPTH = 4
_PENALTY = 50.0
_HEAD_START = 0.02
"""Of the first candidate, in ROC-AUC. With a few hundred labels, a smaller lead is mostly luck."""


def chosen(classifier: str | None) -> Callable[[Job, Corpus], Fit]:
    return _fit_attention if classifier == "attention" else partial(_fit, *_choices(classifier or ""))


def _fit(poolings: list[str], reductions: list[str], classifiers: list[str], job: Job, corpus: Corpus) -> Fit:
    everyone = np.arange(len(job.rows))
    pooled = [[POOLINGS[name](reading) for name in poolings] for reading in map(corpus.reading, everyone.tolist())]
    tables = dict(zip(poolings, map(np.array, zip(*pooled, strict=True)), strict=True))
    logits = {each: np.empty(len(everyone)) for each in product(poolings, reductions, classifiers)}
    for pooling, reduction, (train, test) in product(poolings, reductions, job.folds):
        reducer, reduced = _fit_reduction(reduction, tables[pooling][train])
        for classifier in classifiers:
            head = PooledHead({"classifier": classifier}, _fit_classifier(classifier, reduced, job.labels[train]))
            logits[pooling, reduction, classifier][test] = head.logits(reduce(reducer, tables[pooling][test]))

    def best(rows: Indexes) -> tuple[str, str, str]:
        merits = [roc_auc(job.labels[rows], values[rows]) for values in logits.values()]
        merits[0] += _HEAD_START
        return list(logits)[np.argmax(merits)]

    held_out = np.empty(len(everyone))
    for train, test in job.folds:  # a fold's rows have no say in the choice that scores them
        held_out[test] = logits[best(train)][test]
    pooling, reduction, classifier = best(everyone)
    reducer, reduced = _fit_reduction(reduction, tables[pooling])
    tried = {",".join(each): round(roc_auc(job.labels, values), 3) for each, values in logits.items()}
    settings = {"pooling": pooling, "reduction": reduction, "classifier": classifier, "tried": tried}
    return corpus.fit(held_out, settings, reducer | _fit_classifier(classifier, reduced, job.labels))


def _choices(flag: str) -> tuple[list[str], list[str], list[str]]:
    """UMAP and TabPFN take minutes, so they are tried only when named."""
    named = [_ALIASES.get(word, word) for word in re.findall(r"[^\s,+]+", flag.lower())]
    for word in named:
        if word not in (*POOLINGS, *REDUCTIONS, *CLASSIFIERS):
            raise InputError(
                f"--classifier has no choice {word!r}; list any of {', '.join((*CLASSIFIERS, *REDUCTIONS, *POOLINGS))} "
                "with commas between, or give attention alone"
            )
    require(*(word for word in named if word in ("umap", "catboost", "tabpfn")))
    return (
        [each for each in POOLINGS if each in named] or list(POOLINGS),
        [each for each in REDUCTIONS if each in named] or ["pca"],
        [each for each in CLASSIFIERS if each in named] or list(CLASSIFIERS[: 2 if find_spec("catboost") else 1]),
    )


def _fit_reduction(name: str, table: Singles) -> tuple[Arrays, Singles]:
    tensors = {"centre": table.mean(axis=0), "spread": table.std(axis=0) + 1e-3}
    standard = (table - tensors["centre"]) / tensors["spread"]
    size = max(1, min(DIMENSIONS, len(table) - 2, table.shape[1]))
    if name == "pca":
        tensors["axes"] = PCA(size, svd_solver="randomized", random_state=0).fit(standard).components_.T
        return tensors, standard @ tensors["axes"]
    with warnings.catch_warnings(action="ignore"):  # it warns that a seed stops it from using threads
        umap = import_module("umap").UMAP(n_neighbors=NEIGHBOURS, n_components=size, random_state=0)
        embedding = umap.fit_transform(standard)
    tensors |= {"anchors": standard, "embedding": embedding}
    # Each training row is placed by the others, as a new row will be.
    return tensors, place(tensors, standard, skip=1)


def _fit_classifier(name: str, reduced: Singles, labels: Labels) -> Arrays:
    if name == "tabpfn":
        return {"table": reduced, "labels": labels.astype(np.int64)}
    if name == "catboost":
        return trees_of(fit_catboost(reduced, labels))
    variances = reduced.var(axis=0) + 1e-6  # the minor axes are mostly noise, and must not be scaled up
    line = Regression((), stiffness=variances.mean() / variances).fit(reduced.astype(np.float64), labels, _PENALTY)
    return {"weights": line.weights, "bias": np.array([line.bias])}


def fit_catboost(reduced: Singles, labels: Labels) -> Any:
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(200, 0.04, _DEPTH, border_count=32, verbose=False, allow_writing_files=False)
    return model.fit(reduced, labels.astype(np.int64))


def trees_of(model: Any) -> Arrays:
    """A CatBoost model as arrays, so that serving it needs no CatBoost."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model.json", format="json")
        saved = json.loads(Path(folder, "model.json").read_bytes())
    trees, (scale, bias) = saved["oblivious_trees"], saved["scale_and_bias"]
    columns, borders = np.zeros((len(trees), _DEPTH), np.int64), np.full((len(trees), _DEPTH), np.inf, np.float32)
    leaves = np.zeros((len(trees), 1 << _DEPTH))
    for index, tree in enumerate(trees):
        leaves[index, : len(tree["leaf_values"])] = tree["leaf_values"]
        for level, split in enumerate(tree["splits"] or ()):
            columns[index, level], borders[index, level] = split["float_feature_index"], split["border"]
    return {"columns": columns, "borders": borders, "leaves": leaves * scale, "bias": np.array(bias, np.float64)}


def _fit_attention(job: Job, corpus: Corpus) -> Fit:
    states = [corpus.reading(row).hidden[:, -1].copy() for row in range(len(job.rows))]
    held_out = np.empty(len(states))
    for train, test in job.folds:
        tensors = _attention_probe([states[row] for row in train], job.labels[train])
        held_out[test] = [attended_logit(tensors, corpus.reading(row)) for row in test]
    return corpus.fit(held_out, {"classifier": "attention"}, _attention_probe(states, job.labels))


def _attention_probe(answers: list[NDArray[Any]], labels: Labels) -> Arrays:
    states, sizes = np.concatenate(answers, dtype=np.float32), [len(each) for each in answers]
    centre, spread = states.mean(axis=0), states.std(axis=0) + 1e-3
    states -= centre
    states /= spread
    starts, width = np.cumsum([0, *sizes[:-1]]), states.shape[1]
    penalty = width / 10

    def objective(parameters: Floats) -> tuple[float, Floats]:
        lines = parameters[:-1]
        keys, scores = (states @ line for line in lines.reshape(2, width).astype(np.float32))
        shares = np.exp(keys - np.maximum.reduceat(keys, starts).repeat(sizes))
        shares /= np.add.reduceat(shares, starts).repeat(sizes)
        pooled = np.add.reduceat(shares * scores, starts)
        errors = expit(pooled + parameters[-1]) - labels
        pull = shares * errors.astype(np.float32).repeat(sizes)
        gradient = np.r_[(pull * (scores - pooled.repeat(sizes))) @ states, pull @ states] + penalty * lines
        return log_loss(labels, pooled + parameters[-1]) + penalty * lines @ lines / 2, np.r_[gradient, errors.sum()]

    found = minimize(objective, np.zeros(2 * width + 1), jac=True, method="L-BFGS-B", options={"maxiter": 40}).x
    return {"centre": centre, "spread": spread, "query": found[:width], "weights": found[width:-1], "bias": found[-1:]}
