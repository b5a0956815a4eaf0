"""Decides which rows a method can learn from, and says clearly when they will not do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from detectors.answer import Answer
from detectors.card import LOGPROB_METHODS, READER_METHODS
from detectors.errors import InputError
from detectors.rows import Row, count_models, list_models

FEWEST_GROUPS = 20
FEWEST_OF_A_CLASS = 5
_DEFAULT_RANKS = {"epr": 15, "wepr": 15, "logprobs": 5, "fused": 5}
_MOST_ROWS = 0.9
"""A method settles for fewer ranks than it would like, unless this share of the rows has them."""


def default_method(rows: Sequence[Row]) -> tuple[str, str]:
    """The method that suits most of the rows, and why."""
    with_logprobs = [row for row in rows if row.answer.logprobs is not None]
    if 2 * len(with_logprobs) < len(rows):
        return "probe", "the rows have no logprobs"
    if 2 * sum(bool(row.answer.context and row.answer.text) for row in with_logprobs) >= len(with_logprobs):
        return "fused", "the rows have logprobs and `context`"
    if 2 * sum(lacks_prompt(row.answer, "logprobs") for row in with_logprobs) > len(with_logprobs):
        return "wepr", "the rows have no `messages`, which the better `logprobs` method needs"
    return "logprobs", "the rows have logprobs and no `context`"


def reads_logprobs(method: str) -> bool:
    return method in _DEFAULT_RANKS


def lacks_prompt(answer: Answer, method: str) -> bool:
    """Whether the method would score this answer differently in the gateway, where it sees the prompt.

    Exported evidence has no token offsets, and its flags already hold what the prompt said.
    """
    return method not in ("epr", "wepr") and bool(answer.starts) and not (answer.messages or answer.context)


def most_ranks(method: str | None) -> int:
    """The ranks worth keeping while rows are read, before the method may be known."""
    return _DEFAULT_RANKS.get(method or "", _DEFAULT_RANKS["logprobs"])


def choose_ranks(rows: Sequence[Row], method: str) -> int:
    if not reads_logprobs(method):
        return 0
    listed = sorted(row.answer.logprobs.k for row in rows if row.answer.logprobs is not None)
    if not listed or not listed[-1]:
        other = "ask with `top_logprobs`" if listed else "use `--method probe`, which reads the text"
        raise InputError(
            f"method {method} needs logprobs with alternatives, and no row has them; "
            f"record the answers with `qualm collect`, or {other}"
        )
    listed = [k for k in listed if k]
    return min(_DEFAULT_RANKS[method], listed[int(len(listed) * (1 - _MOST_ROWS))])


def usable_rows(rows: Sequence[Row], method: str, k: int) -> tuple[list[Row], Counter[str]]:
    """The labelled rows that the method can read, cut to `k` ranks, and a count of the others by reason."""
    usable, left_out = [], Counter[str]()
    for row in rows:
        answer = row.answer
        if row.hallucinated is None:
            left_out["no_label"] += 1
        elif method in READER_METHODS and not answer.text[answer.start :].strip():
            left_out["no_text"] += 1
        elif not k:
            usable.append(row)
        elif answer.logprobs is None:
            left_out[answer.reason or "no_logprobs"] += 1
        elif lacks_prompt(answer, method):
            left_out["no_prompt"] += 1
        elif not answer.logprobs.k or (logprobs := answer.logprobs.at_k(k)) is None:
            left_out["too_few_logprobs"] += 1
        else:
            usable.append(replace(row, answer=replace(answer, logprobs=logprobs)))
    return usable, left_out


def only_model(rows: Sequence[Row], method: str) -> str | None:
    """The one model whose logprobs the rows hold. None for a method that reads no logprobs."""
    models = count_models(row.model for row in rows if reads_logprobs(method))
    if len(models) > 1:
        other = "" if method in LOGPROB_METHODS else ", or use `--method probe`"
        raise InputError(
            f"the rows come from {list_models(models)}. Logprobs differ from model to model, "
            f"so train one detector for each{other}"
        )
    return next(iter(models), None)


def shortage(rows: Sequence[Row], groups: Sequence[str]) -> str | None:
    """Why these rows are too few to fit on and cross-validate, if they are."""
    wrong, right = (
        len({group for row, group in zip(rows, groups, strict=True) if row.hallucinated is label})
        for label in (True, False)
    )
    if rows and not (wrong and right):
        return (
            f"all {len(rows)} labelled rows have `hallucinated: {str(bool(wrong)).lower()}`; "
            "a detector needs both classes, right and wrong answers, so add some of the other kind"
        )
    if (count := len(set(groups))) < FEWEST_GROUPS:
        merged = ". Rows with the same user message are one group, unless they set `group`" * (len(rows) > 2 * count)
        return (
            f"too few rows: {len(rows)} usable labelled rows in {count} groups; "
            f"training needs at least {FEWEST_GROUPS} different questions, and does well from about 250{merged}"
        )
    if min(wrong, right) < FEWEST_OF_A_CLASS:
        return (
            f"too few rows of one class: {wrong} groups have a hallucinated answer and {right} a right one; "
            f"training needs at least {FEWEST_OF_A_CLASS} of each, so label more"
        )
    return None
