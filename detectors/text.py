"""Words and sentences, by code-point offset."""

import re
from collections.abc import Iterable

from msgspec import Struct

_PUNCTUATION = r"!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u2010-\u205e\u3001-\u3004\u3008-\u301f\uff01-\uff0f\uff1a-\uff1f"
# Scripts without spaces have no word boundaries to grow to, so each character counts as a word.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_LETTER = rf"[^\s{_PUNCTUATION}{_UNSPACED}]"
# Reads the same backwards, and keeps "O'Neil", "Jean-Luc" and "1,024.5" whole.
_REST_OF_WORD = re.compile(rf"(?<={_LETTER})(?:{_LETTER}++|['’-]{_LETTER}|(?<=\d)[.,:/]\d)*+|")
_CORE = re.compile(rf"[^\s{_PUNCTUATION}](?:.*[^\s{_PUNCTUATION}])?", re.DOTALL)
_VISIBLE = re.compile(r"\S")
_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Mt", "Jr", "Sr", "No", "vs", r"[A-Z]", r"e\.g", r"i\.e")
_SENTENCE_END = re.compile(
    r"[.!?。！？\n](?:(?<=[。！？\n])[”’」』）]*+\s*+"
    + "|"
    + "".join(rf"(?<!\b{short}\.)" for short in _ABBREVIATIONS)
    + r"(?<!^\d\.)(?<!^\d\d\.)[\"'”’)\]*]*+\s++(?![a-z]))",
    re.MULTILINE,
)


class Span(Struct, gc=False):
    """A stretch of an answer's text, in Unicode code points."""

    start: int
    end: int
    risk: float | None = None


def whole_words(text: str, spans: Iterable[Span]) -> list[Span]:
    """Grows spans, given in order, to whole words, drops bare punctuation, and joins those that a space parts."""
    words: list[Span] = []
    backwards, size = text[::-1], len(text)
    for span in spans:
        core = _CORE.search(text, span.start, span.end)
        if not core:
            continue
        start, end = core.span()
        last = words[-1] if words else None
        if last is None or start > last.end:
            start = size - _word_end(backwards, size - start)
        if last is None or end > last.end:
            end = _word_end(text, end)
        if last is None or (start > last.end and text[last.end : start] != " "):
            words.append(Span(start, end, span.risk))
        else:
            last.end = max(last.end, end)
            if span.risk is not None:
                last.risk = max(last.risk or 0.0, span.risk)
    return words


def sentence_starts(text: str, start: int = 0) -> list[int]:
    """Where each sentence after the one at `start` begins. A boundary counts once the next sentence has begun."""
    first = _VISIBLE.search(text, start)
    starts = [end.end() for end in _SENTENCE_END.finditer(text, first.start())] if first else []
    return starts[:-1] if starts and starts[-1] == len(text) else starts


def _word_end(text: str, position: int) -> int:
    rest = _REST_OF_WORD.match(text, position)
    return rest.end() if rest else position
