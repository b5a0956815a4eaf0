"""What detectors fitted on short answers make of answers ten times as long.

QUALM_REFERENCE_DIR=... python -m benchmarks.long_answers
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.recordings import LONG, SHORT, Recordings, fitted, labels, table
from detectors.answer import Answer, message_text
from detectors.detector import Detector
from detectors.logprobs import Logprobs
from detectors.metrics import roc_auc
from detectors.rows import Row, question_messages

FILLER = ["I", " hope", " that", " this", " helps", " with", " your", " question", " today", "."]


def filler(k: int) -> Answer:
    """A sentence of which the model is 98% sure at every token."""
    top = np.log(np.tile(np.r_[0.98, 0.01 * 0.5 ** np.arange(k - 1)], (len(FILLER), 1)))
    ends = np.cumsum(list(map(len, FILLER))).tolist()
    return Answer("".join(FILLER), logprobs=Logprobs(top[:, 0].copy(), top), starts=[0, *ends[:-1]], ends=ends)


def joined(parts: Sequence[Answer], prompt_of: Answer) -> Answer:
    """The parts as lines of one answer."""
    whole = replace(prompt_of, text="", starts=[], ends=[], flags=None)
    for part in parts:
        whole.starts += [len(whole.text) + at for at in part.starts]
        whole.ends += [len(whole.text) + at for at in part.ends]
        whole.text += part.text + "\n"
    each = [part.logprobs for part in parts if part.logprobs]
    whole.logprobs = Logprobs(np.concatenate([one.chosen for one in each]), np.concatenate([one.top for one in each]))
    return whole


def measure(detector: Detector, rows: Sequence[Row], change: Callable[[Answer], Answer]) -> str:
    risks = np.array([detector.find(change(row.answer)).risk for row in rows], np.float64)
    given = ~np.isnan(risks)
    if given.mean() < 0.5:
        return f"no risk for {1 - given.mean():.0%}"
    wrong, risks = labels(rows)[given], risks[given]
    figures = f"{roc_auc(wrong, risks):.3f}; {risks[wrong].mean():.2f} / {risks[~wrong].mean():.2f}"
    return figures if given.all() else f"{figures}; no risk for {1 - given.mean():.0%}"


def among_facts(rows: Sequence[Row]) -> Callable[[Answer], Answer]:
    """Puts an answer among nine right answers to other questions, which the prompt asks too."""
    right = [row.answer for row in rows if not row.hallucinated]

    def change(answer: Answer) -> Answer:
        random = np.random.default_rng(list(answer.text.encode()))
        parts = [right[n] for n in random.choice(len(right), 9, replace=False)]
        parts.insert(random.integers(10), answer)
        question = " ".join(message_text(part.messages[-1]) for part in parts)
        return joined(parts, replace(answer, messages=question_messages(question)))

    return change


def main() -> None:
    data = Recordings()
    pad = filler(20)
    for name, sentences in ((SHORT, 10), (LONG, 24)):
        changes: dict[str, Callable[[Answer], Answer]] = {
            "as recorded": lambda answer: answer,
            f"amid {20 * sentences} tokens of filler": lambda a, n=sentences: joined([*[pad] * n, a, *[pad] * n], a),  # type: ignore[misc]
            "said ten times": lambda answer: joined([answer] * 10, answer),
            "among nine right answers": among_facts(data.test(name)),
        }
        detectors = [fitted(data.training(name), method, k) for method, k in (("wepr", 15), ("logprobs", 5))]
        lines = [
            [label, *(measure(detector, data.test(name), change) for detector in detectors)]
            for label, change in changes.items()
        ]
        table([f"{name}: ROC-AUC; mean risk of wrong / right answers", "`wepr`", "`logprobs`"], lines)


if __name__ == "__main__":
    main()
