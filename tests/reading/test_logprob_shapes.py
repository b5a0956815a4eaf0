"""Every shape and odd value that providers send becomes the right numbers, or a reason."""

import json
import math

import pytest

from detectors.annotation import annotate
from detectors.completion import read_answers
from detectors.errors import InputError

HALF, QUARTER = math.log(0.5), math.log(0.25)


def entry(token, logprob=HALF, top=(HALF, QUARTER), **more):
    listed = None if top is None else [{"token": str(rank), "logprob": each} for rank, each in enumerate(top)]
    return {"token": token, "logprob": logprob, "top_logprobs": listed, **more}


def read(logprobs, text=None, k=None, **message):
    if isinstance(logprobs, list):
        text = "".join(each["token"] for each in logprobs) if text is None else text
        logprobs = {"content": logprobs}
    completion = {"choices": [{"message": {"content": text, **message}, "logprobs": logprobs}]}
    return read_answers(json.dumps(completion).encode(), k=k)[0]


def spelt(answer):
    return [answer.text[start:end] for start, end in zip(answer.starts, answer.ends, strict=True)]


@pytest.mark.parametrize("floor", [-9999, -9999.0, -100, -3.4e38, None, -math.inf])
def test_a_floor_on_the_chosen_token_means_below_the_listed_ones(floor):
    assert read([entry("a", floor)]).logprobs.scores()["perplexity"] == pytest.approx(4)
    assert read([entry("a", floor, [math.log(0.99)])]).logprobs.scores()["perplexity"] == pytest.approx(100)


@pytest.mark.parametrize("floor", [-9999, -100, -3.4e38, None, -math.inf, math.nan])
def test_a_floor_in_a_list_is_an_unlisted_rank(floor):
    scores = read([entry("a", top=[HALF, floor, QUARTER])]).logprobs.scores()
    assert scores == pytest.approx(read([entry("a")]).logprobs.scores())


@pytest.mark.parametrize("broken", [False, True])
def test_a_huge_value_read_in_slices_gives_the_same(monkeypatch, broken):
    entries = [entry(f" w{n}", top=[HALF, QUARTER - n / 100][: 1 + (n > 300)]) for n in range(600)]
    entries[-1]["logprob"] = "high" if broken else HALF
    whole = annotate(read(entries), detail=True)
    monkeypatch.setattr("detectors.accumulator._HUGE_BYTES", 1000)
    assert annotate(read(entries), detail=True) == whole
    assert (whole.reason, whole.token_count) == (("malformed_logprobs", 0) if broken else ("no_detector", 600))


def test_lists_are_sorted_before_they_are_cut_to_k():
    logprobs = read([entry("a", top=[-7, QUARTER, HALF])], k=2).logprobs
    assert logprobs.top.tolist() == [[HALF, QUARTER]]
    assert logprobs.scores()["epr"] == pytest.approx(1)


@pytest.mark.parametrize("missing", [None, [], [HALF]])
def test_a_short_list_reads_as_doubt_and_feeds_no_detector(missing):
    logprobs = read([entry("a"), entry("b", top=missing)]).logprobs
    assert logprobs.entropy[1] == pytest.approx(0.5 - 0.5 * math.log2(0.5 / 49))
    assert logprobs.at_k(2) is None


def test_missing_ranks_are_zeros_only_where_the_listed_mass_says_so():
    assert read([entry("a", -1e-5, [-1e-5])]).logprobs.at_k(5).p[0, 1:].tolist() == [0, 0, 0, 0]
    assert read([entry("a")]).logprobs.at_k(5) is None


def test_mass_past_one_by_rounding_is_harmless():
    assert read([entry("a", 0.0, [0.0, -9.0])]).logprobs.scores()["entropy"] == pytest.approx(0.0016, abs=1e-4)


def test_without_alternatives_there_is_perplexity_alone():
    note = annotate(read([entry("a", top=[]), entry("b", top=None)]))
    assert (note.scores, note.top_logprobs, note.spans) == ({"perplexity": pytest.approx(2)}, 0, [])


def test_togethers_arrays_inside_a_chat_choice():
    arrays = {"tokens": ["a", "b"], "token_logprobs": [HALF, HALF], "top_logprobs": [{"x": QUARTER, "a": HALF}] * 2}
    assert (
        read(arrays | {"token_ids": [1, 2]}, "ab").logprobs.scores() == read([entry("a"), entry("b")]).logprobs.scores()
    )


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ([entry(letter, 0, [0, -9999, -9999]) for letter in "ab"], "degenerate_logprobs"),
        ([entry(letter, 0, []) for letter in "ab"], "degenerate_logprobs"),
        ([entry("a"), *(entry(letter, 0.0, [0.0]) for letter in "bcd")], "degenerate_logprobs"),
        ([entry("a", 12.5, [12.5, 11])], "degenerate_logprobs"),
        ([entry("a", 900, [900, 800])], "degenerate_logprobs"),
        ([entry("a", -0.1, [-0.1, -0.2])], "degenerate_logprobs"),
        ([entry(letter, 0, [0, -21, -24]) for letter in "abcd"], None),
        ([entry(letter, -1e-7, [-1e-7]) for letter in "abcd"], None),
    ],
)
def test_false_certainty_is_told_from_a_sure_model(entries, reason):
    assert read(entries).reason == reason


@pytest.mark.parametrize(
    ("logprobs", "reason"),
    [
        (None, "no_logprobs"),
        ({"content": None}, "no_logprobs"),
        ({"content": []}, "no_logprobs"),
        ("high", "malformed_logprobs"),
        ({"content": [{"token": "Hi", "logprob": "low"}]}, "malformed_logprobs"),
        ({"content": [{"token": "Hi"}]}, "malformed_logprobs"),
        ({"tokens": ["H", "i"], "token_logprobs": [-1]}, "malformed_logprobs"),
        ({"content": [entry("Goodbye")]}, "misaligned_logprobs"),
    ],
)
def test_what_cannot_be_read_is_unscored(logprobs, reason):
    note = annotate(read(logprobs, "Hi"))
    assert (note.status, note.reason, note.scores) == ("unscored", reason, {})


def test_logprobs_for_half_of_the_text_score_none_of_it():
    assert read([entry("It"), entry(" is")], "It is Zorbl Quix").reason == "misaligned_logprobs"


@pytest.mark.parametrize(
    ("tokens", "text", "expected"),
    [
        (["Okay", ",", "Ġso", "Ċ", "x"], "Okay, so\nx", ["Okay", ",", " so", "\n", "x"]),
        (["▁Hi", "▁there", "</s>"], "Hi there", ["Hi", " there"]),
        (["Hi", "<|im_end|>"], "Hi", ["Hi"]),
        (["Hi", ""], "Hi", ["Hi"]),
        (["Use", " ", "</s>", "."], "Use </s>.", ["Use", " ", "</s>", "."]),
        (["Hi", ".", "STOP"], "Hi.", ["Hi", "."]),
        (["<think>", "Oslo", "?", "</think>", "\n", "Oslo"], "Oslo", ["Oslo"]),
        (["<think>", "Oslo", "?", "</think>", "\n", "Oslo"], "<think>Oslo?</think>\nOslo", ["Oslo"]),
        (["Oslo", " I", " guess", ".", "Os", "lo"], "Oslo", ["Os", "lo"]),
        (["a", " \ufffd", "\ufffd", " b"], "a 😀 b", ["a", " 😀 ", " 😀 ", "b"]),
        (["a", "bytes:\\xf0\\x9f", "bytes:\\x98\\x80", "b"], "a😀b", ["a", "😀", "😀", "b"]),
        (["caf", "Ã©", "Ġau"], "café au", ["caf", "é ", "au"]),
    ],
)
def test_only_the_answers_own_tokens_are_scored(tokens, text, expected):
    assert spelt(read([entry(token) for token in tokens], text)) == expected


@pytest.mark.parametrize("shown", ["\ufffd", "\\xf0\\x9f", ""])
def test_bytes_place_the_halves_of_a_character(shown):
    data = list("😀".encode())
    halves = [entry(shown, bytes=data[:2]), entry(shown, bytes=data[2:])]
    assert spelt(read([entry("a", bytes=None), *halves, entry("b")], "a😀b")) == ["a", "😀", "😀", "b"]


def test_reasoning_that_never_ends_is_no_answer():
    assert read([entry("<think>"), entry("Hmm")]).reason == "no_text"


def test_several_tool_calls_are_read_as_an_array():
    calls = [{"function": {"arguments": each}} for each in ('{"a": 1}', '{"a": 1, "b": "x"}')]
    tokens = ["<call>", '{"a":', " 1", "}", "</call><call>", '{"a":', " 1", ', "b": "', "x", '"}', "</call>"]
    answer = read([entry(token) for token in tokens], "", tool_calls=calls)
    assert (list(answer.values), spelt(answer)) == (["/0/a", "/1/a", "/1/b"], [" 1", " 1", "x"])


@pytest.mark.parametrize("completion", [b"<html>", b"{}", b'{"choices": 3}', {"choices": [{"message": 1}]}])
def test_something_else_than_a_reply_is_refused(completion):
    with pytest.raises(InputError, match="completion"):
        read_answers(completion)


def test_reasoning_whose_opening_tag_was_in_the_template_is_left_out():
    assert spelt(read([entry(token) for token in ("Hmm", "</think>", "\n\n", "Oslo")])) == ["Oslo"]


def test_a_floor_among_zeros_is_still_false_certainty():
    assert read([entry("a", 0, [0, -9999]), entry("b", -9999, [0, -9999])]).reason == "degenerate_logprobs"


def test_a_draft_models_zeros_do_not_dilute_the_score():
    answer = read([entry("a"), entry("b", 0.0, []), entry("c")])
    assert (spelt(answer), answer.logprobs.scores()["epr"]) == (["a", "c"], pytest.approx(1))
    assert read([entry("a"), entry("b", 0.0, []), entry("c", 0.0, [])]).reason == "degenerate_logprobs"


def test_an_empty_delta_does_not_hide_the_message():
    choice = {"message": {"content": "a"}, "delta": {"content": ""}, "logprobs": {"content": [entry("a")]}}
    assert read_answers({"choices": [choice]})[0].reason is None
