"""Grades an answer by looking in it for one of the accepted answers."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0900-\u0963\u0966-\u0dff"  # vowel signs of Indic scripts, which `\w` leaves out
_WORD = re.compile(rf"[{_UNSPACED}]|(?<![^\s(])-?\d+(?:\.\d+)+|(?<![^\s(])-\d+|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+[+#]*")
_IGNORED = re.compile(r"[\u0300-\u036f]|['’](?=s\b)|(?<=\d),(?=\d{3}\b)|(?<=\d)(?:st|nd|rd|th)\b|(?<=\d)\.0+\b")
_ASIDE = re.compile(r"\([^()]*\)")
_LIST = re.compile(r",\s|;|\sand\s|\s&\s", re.IGNORECASE)
_ALTERNATIVES = re.compile(r"\sor\s")
_SMALL_WORDS = frozenset(("the", "and"))
_INDEFINITE = re.compile(r"(?:\ban?|(?:^|(?<=[.:] ))\s*A[nN]?(?! is\b)) (?=\w)")
"""A capital A inside a sentence, or any A at the end, may be the answer, as in vitamin A."""
_NUMBER_WORDS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen"""
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: number for number, word in enumerate(_NUMBER_WORDS.split())}
_TENS = {word: 20 + 10 * number for number, word in enumerate(_TENS_WORDS.split())}


def is_wrong(answer: str, aliases: Sequence[str], question: str = "") -> bool | None:
    """Whether the answer holds none of the aliases. None if no alias has a word to look for."""
    readings = [parts for alias in aliases for parts in _readings(alias)]
    if not readings:
        return None
    asked, said = _words(question), _words(answer)
    # Models repeat the question. An alias that stands in it proves nothing, unless the question offers the answer.
    if not _holds(asked, readings[0]):
        readings = [parts for parts in readings if not _holds(asked, parts)]
    return not any(_holds(said, parts) for parts in readings)


def _readings(alias: str) -> Iterator[list[str]]:
    """The ways in which an alias can be met, each a list of phrases that must all appear."""
    for spelling in dict.fromkeys((alias, *_ALTERNATIVES.split(_ASIDE.sub(" ", alias)))):
        phrases = [_words(part) for part in _LIST.split(spelling)]
        if parts := [phrase for phrase in phrases if phrase.strip()]:
            yield parts


def _holds(words: str, parts: list[str]) -> bool:
    return all(part in words for part in parts)


def _words(text: str) -> str:
    """Words between spaces, without case, accents, articles or plural endings, and with numbers as digits."""
    text = _INDEFINITE.sub("", text)
    folded = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold().replace("−", "-"))
    words: list[str] = []
    last = ""
    for word in _WORD.findall(folded):
        if last in _TENS and 0 < _NUMBERS.get(word, 0) < 10:
            words[-1] = str(_TENS[last] + _NUMBERS[word])
        elif word in _NUMBERS or word in _TENS:
            words.append(str(_NUMBERS.get(word, _TENS.get(word))))
        elif word not in _SMALL_WORDS:
            words.append(word.removesuffix("s") if len(word) > 3 and word.isalpha() else word)
        last = word
    return f" {' '.join(words)} "
