"""Finds which tokens spell the answer, and where in its text each one lies."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

_INLINE_REASONING = re.compile(r"\s*<(think|thinking|reasoning)>.*?(?:</\1>\s*|\Z)", re.DOTALL)
_UNOPENED_END = re.compile(r"</think>\n\s*+(?=\S)")
_REASONING_END = re.compile(r"</(?:think|thinking|reasoning)>|\[/THINK\]|<\|channel\|>final.{0,40}?<\|message\|>")
_CONTROL = re.compile(r"<[|｜].*[|｜]>|</?s>|<(?:eos|bos|pad|end_of_turn)>")
_SPACE_GLYPHS = str.maketrans("ĠĊĉ▁", " \n\t ")
_MOST_UNMATCHED = 0.1
"""The share of the text that may lack tokens. Past it, the logprobs are not this text's."""


class Alignment(NamedTuple):
    tokens: list[int] | None
    """Indexes of the answer's tokens; None for all of them."""
    starts: list[int]
    ends: list[int]


def answer_start(text: str) -> int:
    """Where the answer begins in a text that may open with the model's reasoning."""
    reasoning = _INLINE_REASONING.match(text)
    if not reasoning and "</think>" in text and "<think>" not in text:  # the chat template wrote the opening tag
        reasoning = _UNOPENED_END.search(text)
    return reasoning.end() if reasoning else 0


def align(
    pieces: list[str], text: str, start: int = 0, stretches: list[str] | None = None, *, is_part: bool = False
) -> Alignment | None:
    """Places the tokens that spell `text[start:]`, or returns None if they do not spell it.

    With `stretches`, only those parts of the text are spelt, in order, with other tokens between them.
    With `is_part`, the tokens may run on into later text.
    """
    if not start and "".join(pieces) == text and all(pieces):
        ends = list(accumulate(map(len, pieces)))
        return Alignment(None, [0, *ends[:-1]], ends)
    answer = text[start:]
    spaces = {glyph: space for glyph, space in _SPACE_GLYPHS.items() if chr(glyph) not in answer}
    pieces = [piece.translate(spaces) for piece in pieces]
    first = 0 if is_part else _after_reasoning(pieces, answer)
    spelling = {
        index: piece
        for index, piece in enumerate(pieces[first:], first)
        if not _CONTROL.fullmatch(piece) or piece in answer
    }
    if stretches:
        placed = _by_stretches(spelling, answer, stretches)
    else:
        placed = _by_substring(spelling, answer, str.find if is_part else _likeliest_place) or _by_walking(
            spelling, answer
        )
    if not placed:
        return None
    return Alignment(
        list(placed), [start + at for at, _ in placed.values()], [start + end for _, end in placed.values()]
    )


def _after_reasoning(pieces: list[str], answer: str) -> int:
    marks = [mark.end() for mark in _REASONING_END.finditer("".join(pieces)) if mark[0] not in answer]
    return bisect_right(list(accumulate(map(len, pieces))), marks[-1]) if marks else 0


def _likeliest_place(joined: str, core: str) -> int:
    """Reasoning may come before the answer, and a stop string or tool call after it."""
    only_at_start = joined.lstrip().startswith(core) and not joined.rstrip().endswith(core)
    return joined.find(core) if only_at_start else joined.rfind(core)


def _by_substring(pieces: dict[int, str], answer: str, find: Callable[[str, str], int]) -> dict[int, tuple[int, int]]:
    joined, core = "".join(pieces.values()), answer.strip()
    at = find(joined, core)
    if at < 0:
        return {}
    shift = at - answer.index(core)
    begin, end = (
        (shift, shift + len(answer)) if shift >= 0 and joined.startswith(answer, shift) else (at, at + len(core))
    )
    edges = list(accumulate(map(len, pieces.values()), initial=0))
    indexes = list(pieces)
    placed = {}
    for n in range(bisect_left(edges, begin) - (begin not in edges), bisect_left(edges, end)):
        # A token that ends inside a character has no text of its own; it takes that character's place.
        stop = max(edges[n + 1], edges[n] + 1)
        placed[indexes[n]] = (max(edges[n], begin) - shift, min(stop, end) - shift)
    return placed


def _by_stretches(pieces: dict[int, str], answer: str, stretches: list[str]) -> dict[int, tuple[int, int]]:
    placed: dict[int, tuple[int, int]] = {}
    offset = len(answer)
    for stretch in filter(str.strip, reversed(stretches)):
        found = _by_substring(pieces, stretch, str.rfind)
        if not found:
            return {}
        offset = answer.rindex(stretch, 0, offset)
        placed = {index: (offset + at, offset + end) for index, (at, end) in found.items()} | placed
        first = min(found)
        pieces = {index: piece for index, piece in pieces.items() if index < first}
    return placed


def _by_walking(pieces: dict[int, str], answer: str) -> dict[int, tuple[int, int]]:
    """Matches token by token. Illegible tokens, such as U+FFFD for half a character, share the text that is skipped."""
    placed: dict[int, tuple[int, int]] = {}
    illegible: list[int] = []
    position = unmatched = 0

    def skip_to(at: int) -> int:
        skipped = answer[position:at]
        if skipped and illegible:
            placed.update(dict.fromkeys(illegible, (position, at)))
        explained = 8 * len(illegible)
        illegible.clear()
        return max(len(skipped.strip()) - explained, 0)

    for index, piece in pieces.items():
        if position == len(answer):
            break
        core = piece.strip() or piece
        reach = 1 if core.isspace() else 16 + 4 * min(len(illegible), 1000)
        at = answer.find(core, position, position + reach + len(core)) if core else -1
        if at >= 0:
            unmatched += skip_to(at)
            position = at + len(core)
            placed[index] = (at, position)
        elif not core or not core.isascii() or "\\x" in core:
            illegible.append(index)
    unmatched += skip_to(len(answer))
    return placed if unmatched <= _MOST_UNMATCHED * len(answer) else {}
