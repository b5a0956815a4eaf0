import pytest

from benchmarks.grader import agreement
from gateway.collect.aliases import is_wrong


@pytest.mark.parametrize(
    ("answer", "alias", "wrong"),
    [
        ("It is BOGOTÁ.", "Bogota", False),
        ("A comparison.", "Paris", True),
        ("Beatles, of course", "The Beatles", False),
        ("It was a violin.", "A violin", False),
        ("Vitamin C", "Vitamin A", True),
        ("Vitamin A is the one.", "vitamin A", False),
        ("twenty-one", "21", False),
        ("1,024", "1024", False),
        ("the 12th", "twelve", False),
        ("3.14", "3", True),
        ("-40 degrees", "40", True),
        ("C++", "C", True),
        ("Chile and Peru", "Peru and Chile", False),
        ("Chile", "Peru and Chile", True),
        ("Mercury", "Mercury (planet)", False),
        ("quicksilver", "mercury or quicksilver", False),
        ("首都是北京。", "北京", False),
        ("यह दिल्ली है", "दिल्ली", False),
        ("यह दाल है", "दिल", True),
        ("anything", "?!", None),
    ],
)
def test_matching(answer, alias, wrong):
    assert is_wrong(answer, [alias]) is wrong


def test_repeating_the_question_is_no_answer():
    question, aliases = "What was Eric Blair's pen name?", ["George Orwell", "Eric Blair"]
    assert is_wrong("Eric Blair wrote as Tom Brown.", aliases, question)
    assert not is_wrong("Eric Blair wrote as George Orwell.", aliases, question)
    assert not is_wrong("Venus", ["Venus"], "Which is hotter, Venus or Mars?")


def test_agreement_with_people(reference_dir):
    figures = agreement(reference_dir)
    assert figures["aliases"]["agreement"] > figures["whole words"]["agreement"] > 0.9
