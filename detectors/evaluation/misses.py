"""The answers that the detector got most wrong, with their tokens coloured."""

from collections.abc import Iterator
from html import escape

import numpy as np

from detectors.answer import Answer, message_text
from detectors.detector import Finding
from detectors.evaluation.sample import Sample
from detectors.rows import Row

SHOWN = 8
_LONGEST_ANSWER = 3000
_LONGEST_PROMPT = 400
_FULL_COLOUR_BITS = 5.0


def worst_misses(sample: Sample, *, wrong: bool) -> str:
    """Wrong answers with the lowest risk, or right ones with the highest."""
    order = np.argsort(sample.risks if wrong else -sample.risks, kind="stable")
    worst = order[sample.labels[order] == wrong][:SHOWN]
    return "".join(_miss(sample.rows[index], sample.findings[index]) for index in worst)


def _miss(row: Row, finding: Finding) -> str:
    asked = [message_text(message) for message in row.answer.messages if message.get("role") == "user"]
    prompt = asked[-1] if asked else ""
    if len(prompt) > _LONGEST_PROMPT:  # the question may stand before its passages or after them
        prompt = f"{prompt[: _LONGEST_PROMPT // 2]} … {prompt[-_LONGEST_PROMPT // 2 :]}"
    accepted = f"<small>Accepted: {escape(' · '.join(row.accepted[:4])[:200])}</small>" if row.accepted else ""
    return (
        f"<article><header><b>risk {finding.risk:.2f}</b><code>{escape(row.id[:80])}</code></header>"
        f'<p class="prompt" dir="auto">{escape(prompt)}</p>'
        f'<p class="answer" dir="auto">{_coloured(row.answer, finding)}</p>{accepted}</article>'
    )


def _coloured(answer: Answer, finding: Finding) -> str:
    if not answer.text:
        return "<small>The row holds no text.</small>"
    text, position, parts = answer.text[: answer.start + _LONGEST_ANSWER], answer.start, []
    for start, end, strength, tip in _stretches(answer, finding):
        if position < end and start < len(text):
            start = max(start, position)  # tokens that split one character share its place
            start += text.startswith(" ", start)
            mark = f'<mark style="--doubt:{min(strength, 1):.2f}" title="{tip}">{escape(text[start:end])}</mark>'
            parts += [escape(text[position:start]), mark]
            position = end
    return "".join(parts) + escape(text[position:]) + (" …" if len(text) < len(answer.text) else "")


def _stretches(answer: Answer, finding: Finding) -> Iterator[tuple[int, int, float, str]]:
    """By the detector's own risks where it has them, and otherwise by entropy."""
    if finding.token_risks is not None:
        for start, end, risk in zip(answer.starts, answer.ends, finding.token_risks.tolist(), strict=False):
            yield start, end, risk, f"risk {risk:.2f}"
    elif finding.spans or answer.logprobs is None:
        for span in finding.spans or ():
            yield span.start, span.end, span.risk or 0.5, f"risk {span.risk:.2f}" if span.risk else "doubtful"
    else:
        for start, end, bits in zip(answer.starts, answer.ends, answer.logprobs.entropy.tolist(), strict=False):
            yield start, end, bits / _FULL_COLOUR_BITS, f"entropy {bits:.1f} bits"
