"""One byte a token that says what kind of word it is part of. All that logprob detectors know of the text."""

import unicodedata
from collections.abc import Mapping
from functools import cache
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from detectors.answer import Answer, message_text
from detectors.text import sentence_starts

Flags = NDArray[np.uint8]

WORD = 1
"""Part of a word or number."""
NEW = 2
"""The word is neither in the prompt nor a function word."""
NAME = 4
"""The word is capitalised."""
NUMBER = 8
SENTENCE_START = 16
WORD_START = 32
FUNCTION_WORD = 64
ECHO = 128
"""The word repeats the question, and is no function word. A word with none of NEW, FUNCTION_WORD and ECHO is quoted
from elsewhere in the prompt."""

PROMPT_CHARACTERS = 32_000
"""How much of a prompt is searched for the answer's words, from its end."""
_PROMPT_MESSAGES = 64
_LONGEST_QUESTION = 400

_FUNCTION_WORDS = dict.fromkeys(
    b"""a about according additionally after also although an and any are as at be because been before being
    between both but by can could d did do does during each for from had has have he her here him his how
    however i if in into is it its ll m may might more most much must of often on or other our over re s she
    should so some such t than that the their them then there these they this those through to under until up
    upon us ve very was we were what when where which while who whom whose why will with would you your""".split(),
    WORD | FUNCTION_WORD,
)

# Text is folded to one byte a character: a space for what is no part of a word, ASCII as it is, and the letters of
# other scripts hashed to 0x80-0xBF for capitals and 0xC0-0xFF for the rest.
_ASCII = bytes(code if chr(code).isascii() and chr(code).isalnum() else 32 for code in range(256))
_LOWER = bytes(range(128)).lower() + bytes(range(192, 256)) * 2
_IN_WORD = bytes(code != 32 for code in range(256))
_BY_INITIAL = np.zeros(256, np.uint8)
_BY_INITIAL[65:91] = _BY_INITIAL[128:192] = NAME
_BY_INITIAL[48:58] = NUMBER


def token_flags(answer: Answer) -> Flags:
    """The flags of each scored token. They are worked out once and kept on the answer."""
    if answer.flags is None:
        answer.flags = _work_out(answer)
    return answer.flags


def _work_out(answer: Answer) -> Flags:
    if not answer.starts:
        blank = np.zeros(len(answer.logprobs or ()), np.uint8)
        blank[:1] = SENTENCE_START
        return blank
    # A word before the text gives every token a word to look back to.
    folded = b" a " + _fold(answer.text[answer.start :]) + b" "
    inside = np.frombuffer(folded.translate(_IN_WORD), np.bool_)
    edges = (inside[1:] != inside[:-1]).nonzero()[0]
    initials = np.frombuffer(folded, np.uint8, offset=1).take(edges[::2])
    edges += answer.start - 2
    word_starts, word_ends = edges[::2], edges[1::2]

    question, rest = _prompt(answer)
    spelt = folded.translate(_LOWER).split()
    known, own = _FUNCTION_WORDS.copy(), set(spelt).difference(_FUNCTION_WORDS)
    for source, kind in ((rest, WORD), (question, WORD | ECHO)):
        known.update(dict.fromkeys(own.intersection(_fold(source).translate(_LOWER).split()), kind))
    kinds = bytes(map(known.get, spelt, repeat(WORD | NEW)))
    of_words = np.frombuffer(kinds, np.uint8) | _BY_INITIAL.take(initials)

    starts, ends = np.array(answer.starts), np.array(answer.ends)
    words = word_starts[1:].searchsorted(ends)
    flags: Flags = of_words.take(words) * (word_ends.take(words) > starts)
    flags[word_starts.take(words) >= starts] |= WORD_START
    flags[0] |= SENTENCE_START
    if answer.values:
        later = [start for start, _ in answer.values.values()]
    else:
        later = sentence_starts(answer.text, answer.start)
    if later:
        firsts = ends.searchsorted(later, "right")
        flags[firsts[firsts < len(flags)]] |= SENTENCE_START
    return flags


def _prompt(answer: Answer) -> tuple[str, str]:
    """The question, and the rest of the prompt."""
    texts = [answer.context[-PROMPT_CHARACTERS:]] if answer.context else []
    question, room = "", PROMPT_CHARACTERS
    messages = answer.messages if isinstance(answer.messages, (list, tuple)) else ()
    for message in reversed(messages[-_PROMPT_MESSAGES:]):
        if room > 0 and isinstance(message, (dict, Mapping)):
            text = message_text(message)[-room:]
            room -= len(text)
            if not question and message.get("role") == "user":
                start, end = _question(text)
                question, text = text[start:end], f"{text[:start]} {text[end:]}"
            texts.append(text)
    return question, " ".join(texts)


def _question(text: str) -> tuple[int, int]:
    """The last line with a question mark, or else the last line; of a line long enough to hold a passage, its end."""
    end = text.rfind("?") + 1 or len(text.rstrip())
    start = text.rfind("\n", 0, end) + 1
    if end - start > _LONGEST_QUESTION:
        start = max(text.rfind(". ", 0, end) + 1, end - _LONGEST_QUESTION)
    line_end = text.find("\n", end)
    line_end = len(text) if line_end < 0 else line_end
    return start, line_end if line_end - start <= _LONGEST_QUESTION else end


def _fold(text: str) -> bytes:
    if text.isascii():
        return text.encode().translate(_ASCII)
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    return _fold_table().take(codes, mode="clip").tobytes()


@cache
def _fold_table() -> Flags:
    table = np.full(0x10000, 32, np.uint8)
    table[:128] = list(_ASCII[:128])
    for first, last in ((0x3040, 0xD7FF), (0xF900, 0xFDFF)):  # too many to ask one by one, and nearly all letters
        table[first:last] = 192 + np.arange(first, last) % 64
    for code in (*range(128, 0x3040), *range(0xFE00, 0xFFFF)):
        letter = chr(code)
        category = unicodedata.category(letter)
        if category == "Nd":
            table[code] = 48 + unicodedata.decimal(letter)
        elif category[0] in "LM":
            table[code] = (128 if category == "Lu" else 192) + ord(letter.lower()[0]) % 64
    return table
