"""Which of an answer's words the context lacks. No model is needed for that, and it is a strong baseline."""

import re
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from detectors.probe.prompt import Case, Prompt
from detectors.probe.reading import Singles

WORD, CONTENT, NEW_WORD, NEW_STEM, NEW_PAIR, NEW_TRIPLE, NEW_NUMBER, NEW_NAME, FIRST_USE = range(9)
COUNT = 9

_WORD = re.compile(r"\w+")
_UNIT = re.compile(r"\w{1,12}")
"""A word, or a few words' worth of a script without spaces."""
_SENTENCE = re.compile(r"[^.!?\n。！？]+.?")
_COMMON = frozenset(
    _WORD.findall(
        "a an the of to in on at for and or but is are was were be been it its this that these those with as by from "
        "can may will would should could has have had do does did not no you your they their he she we i if then "
        "than so such also which who what when where how there"
    )
)
_OPENERS = (_COMMON - {"no", "not"}) | frozenset(
    _WORD.findall("here s sure certainly okay well sorry unfortunately based according however")
)
_FOREIGN = frozenset(
    _WORD.findall(
        "de la el los las del que en un una por para con es se y le les des du et est une pour dans il au sur à "
        "der die das und ist ein eine nicht mit von zu um den im het een van op voor niet dat "
        "da uma não com é às os em e di che è per della alle och att är på og er til się jest nie na w z "
        "ve bir bu için yang dan untuk"
    )
)
"""Common words of other languages in the Latin alphabet."""
_STEM = 5
_SOME_CONTEXT = 12
_FIELD = re.compile(r"""["']\w{1,40}\\?["'] ?:""")
_MANY_FIELDS, _FIELD_SIZE = 20, 150


def word_flags(case: Case) -> tuple[Singles, NDArray[np.int64]]:
    """The flags of each judged word, and its start and end."""
    known = set(source := _WORD.findall(case.prompt.context.lower()))
    source = [word[:_STEM] for word in source]
    runs = {run for size in (1, 2, 3) for run in zip(*(source[skip:] for skip in range(size)), strict=False)}
    words = list(_WORD.finditer(case.text, case.start))
    stems = tuple(word[0].lower()[:_STEM] for word in words)
    flags, used = np.zeros((len(words), COUNT), np.float32), set()

    def is_new(index: int, size: int) -> bool:
        return not any(stems[first : first + size] in runs for first in range(max(0, index - size + 1), index + 1))

    for index, found in enumerate(words):
        word = found[0].lower()
        content, unknown = word not in _COMMON, word not in known
        new = content and is_new(index, 1)
        numbers_a_list = case.text[found.start() - 1 : found.start()] in ("\n", "") and len(word) < 3
        number = word[0].isdigit() and unknown and not numbers_a_list
        name, first_use = new and found[0][0].isupper(), new and stems[index] not in used
        flags[index] = 1, content, content and unknown, new, is_new(index, 2), is_new(index, 3), number, name, first_use
        used.add(stems[index])
    return flags, np.array([word.span() for word in words], np.int64).reshape(-1, 2)


def token_flags(case: Case, offsets: NDArray[np.int64]) -> Singles:
    """Each token has the flags of its word, or none."""
    flags, places = word_flags(case)
    own = np.searchsorted(places[:, 1], offsets[:, 0], side="right")
    own[np.append(places[:, 0], len(case.text))[own] >= offsets[:, 1]] = len(flags)
    return np.vstack([flags, np.zeros(COUNT, np.float32)])[own]


def has_context(prompt: Prompt) -> bool:
    """Whether it states more than a bare question with a line of instructions does."""
    statements = (each[0] for each in _SENTENCE.finditer(prompt.context) if each[0][-1] not in "?？")
    words = (word for each in statements for word in _UNIT.finditer(each))
    return prompt.has_sources or any(islice(words, _SOME_CONTEXT - 1, None))


def is_records(prompt: Prompt) -> bool:
    """Whether the context is structured data with many short fields. Passages in a JSON wrapper are not."""
    context = prompt.context
    return len(_FIELD.findall(context)) >= max(_MANY_FIELDS, len(context) / _FIELD_SIZE)


def is_english_prose(text: str) -> bool:
    """Gives a few words in the Latin alphabet the benefit of the doubt."""
    text = text[:2000]
    words = _WORD.findall(text.lower())
    letters = "".join(words)
    if sum(letter > "\u024f" for letter in letters) > len(letters) / 3:
        return False
    outside_code = " ".join(text.split("```")[::2])
    english = sum(word in _COMMON for word in _WORD.findall(outside_code.lower()))
    foreign = [word for word in _WORD.findall(outside_code) if word in _FOREIGN]  # names have capitals
    if len(set(foreign)) >= 3 and len(foreign) > english:
        return False
    return len(words) < 20 or english > len(words) / 12


def is_opener(text: str) -> bool:
    """Whether it is words that begin an answer and claim nothing, such as "The" or "Sure, here's"."""
    words = _WORD.findall(text.lower())
    return 0 < len(words) <= 3 and _OPENERS.issuperset(words)
