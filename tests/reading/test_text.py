"""Words, sentences and JSON values."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors.json_values import find_values
from detectors.text import Span, sentence_starts, whole_words


@pytest.mark.parametrize(
    ("text", "doubtful", "word"),
    [
        ("by Jean-Luc O'Neil, who", "Luc O", "Jean-Luc O'Neil"),
        ("cost $1,024.50.", "02", "1,024.50"),
        ("in **1889**.", "**18", "1889"),
        ("a, b", ",", None),
        ("首都是北京。", "北", "北"),
        ("เมืองหลวงคือกรุงเทพ", "กรุง", "กรุง"),
        ("राजधानी दिल्ली है", "ल्", "दिल्ली"),
        ("a 👩‍🚀 b", "🚀", "👩‍🚀"),
    ],
)
def test_spans_grow_to_whole_words(text, doubtful, word):
    start = text.index(doubtful)
    found = whole_words(text, [Span(start, start + len(doubtful))])
    assert [text[span.start : span.end] for span in found] == ([word] if word else [])


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. J. R. Smith paid 3.5 dollars, e.g. in Oslo. ", "Did he? ", "Yes!"],
        ['He said "Go." ', "She went."],
        ["\n\nSteps:\n\n", "1. Mix\n", "2. Bake"],
        ["你好。", "世界！", "再见"],
        ["Ends here. "],
    ],
)
def test_sentences(sentences):
    text = "".join(sentences)
    starts = [0, *sentence_starts(text)]
    assert [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)] == sentences


def leaves(value, pointer=""):
    if not isinstance(value, dict | list):
        yield pointer, value
        return
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(each, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}")


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
DOCUMENTS = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=15)


@given(DOCUMENTS, st.sampled_from([None, 2]), st.booleans(), st.sampled_from(["{}", "```json\n{}\n```"]))
def test_json_values_agree_with_the_json_module(document, indent, escaped, wrapping):
    text = wrapping.format(json.dumps([document], indent=indent, ensure_ascii=escaped))
    found, expected = find_values(text), dict(leaves([document]))
    assert list(found) == list(expected)
    for (start, end), value in zip(found.values(), expected.values(), strict=True):
        assert value == "" or json.loads(f'"{text[start:end]}"' if isinstance(value, str) else text[start:end]) == value


def test_json_that_was_cut_off_keeps_its_values():
    assert find_values('{"a": 12, "b": "unfini') == {"/a": (6, 8), "/b": (16, 22)}


@pytest.mark.parametrize(
    "text", ["[1] says so", "[citation needed]", "{x}", "Paris", '{"a": 1, "a": 2}', '"Paris"', "[" * 5000 + "1"]
)
def test_prose_is_not_json(text):
    assert find_values(text) == {}
