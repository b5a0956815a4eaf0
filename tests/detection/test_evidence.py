from dataclasses import replace

import pytest

from detectors.answer import Answer
from detectors.errors import InputError
from detectors.evidence import answer_from_evidence, evidence_to_json, pack_evidence, token_flags
from detectors.flags import ECHO, FUNCTION_WORD, NAME, NEW, NUMBER, SENTENCE_START, WORD, WORD_START
from tests.detection.made_up import answer, sure

PACKED = bytes.fromhex("0100020001000000" + "000000bf" + "000000bf000080bf" + "37")
EXPORTED = {"version": 1, "logprobs": [-0.5], "top_logprobs": [[-0.5, -1.0]], "flags": [0x37]}


def test_flags():
    pieces = ["The", " tower", " of", " Es", "kil", ",", " 18", "47", ".", " Stone"]
    found = answer([(piece, 0.5) for piece in pieces], question="Made of stone.\n\nWho built the TOWER?")
    opens = WORD | WORD_START
    assert token_flags(found).tolist() == [
        opens | FUNCTION_WORD | NAME | SENTENCE_START,
        opens | ECHO,
        opens | FUNCTION_WORD,
        opens | NEW | NAME,
        WORD | NEW | NAME,
        0,
        opens | NEW | NUMBER,
        WORD | NEW | NUMBER,
        0,
        opens | NAME | SENTENCE_START,
    ]


def test_flags_in_other_scripts():
    found = answer(sure("Башню 🙂 строил Иван"), question="Кто СТРОИЛ башню?")
    assert (token_flags(found) & (NEW | ECHO | NAME)).tolist() == [ECHO | NAME, 0, ECHO, NEW | NAME]


def test_each_json_value_is_a_sentence():
    pieces = ['{"a":"', "Oslo", " town", '","b":', "12", "}"]
    assert (token_flags(answer([(piece, 0.5) for piece in pieces])) & SENTENCE_START > 0).tolist() == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    "messages",
    [None, "text", 7, [None, 3, [], {"role": "user"}, {"content": [{"text": 1}, 2]}], [{"content": "\ud800"}]],
)
def test_malformed_messages_count_as_no_prompt(messages):
    assert token_flags(replace(answer(sure("Oslo")), messages=messages))[0] & NEW


def test_only_the_end_of_a_huge_prompt_is_read():
    messages = [{"role": "user", "content": "Oslo " + "word " * 100_000 + "Bergen\nWhere?"}]
    assert (token_flags(replace(answer(sure("Oslo Bergen")), messages=messages)) & NEW).tolist() == [NEW, 0]


def test_version_1_reads_and_writes():
    assert evidence_to_json(PACKED) == EXPORTED
    assert pack_evidence(answer_from_evidence(EXPORTED)) == PACKED
    assert pack_evidence(Answer("no logprobs")) == b""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "upgrade"),
        ({"version": None}, "version"),
        ({"flags": [300]}, "damaged"),
        ({"flags": []}, "same tokens"),
        ({"top_logprobs": [[-1], [-1, -2]]}, "damaged"),
        ({"logprobs": [0.9]}, "not logprobs"),
        ({"top_logprobs": [[float("nan")]]}, "not logprobs"),
    ],
)
def test_bad_evidence(change, message):
    with pytest.raises(InputError, match=message):
        answer_from_evidence(EXPORTED | change)
