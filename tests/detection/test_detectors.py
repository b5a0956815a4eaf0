import json
import math
from pathlib import Path

import msgspec
import numpy as np
import pytest

from detectors.card import LOGPROB_METHODS
from detectors.draft import Draft
from detectors.evidence import answer_from_evidence, evidence_to_json, pack_evidence
from detectors.folder import load_detector, read_card, read_provenance, read_tensors
from detectors.metrics import calibration_error, roc_auc
from tests.detection import made_up
from tests.detection.conformance import check_detector
from tests.detection.made_up import answer, claim, sure

FILLER = [*sure("I hope that this helps with your question"), (".", 0.99)]
ODD = [
    [("Oslo", 0.2)],
    [(".", 0.5)],
    [("東", 0.3), ("京", 0.9), ("。", 0.9), ("はい", 0.4)],
    [(" 🙂", 0.3), ("\x00", 0.5), ("\n\n", 0.5), ("İ", 0.4), ("x", 0.2), ("\n", 0.9)],
    [('{"', 0.99), ("a", 0.99), ('":"', 0.99), ("Oslo", 0.2), ('","b":', 0.99), ("12", 0.9), ("}", 0.99)],
    [("<think>", 0.9), ("Hm.", 0.1), ("</think>", 0.9), *claim(0.3), *FILLER],
]


@pytest.fixture(params=LOGPROB_METHODS)
def detector(request, folders):
    return load_detector(folders[request.param])


@pytest.fixture
def best(folders):
    return load_detector(folders["logprobs"])


def marked(detector, found):
    return [found.text[span.start : span.end] for span in detector.find(found).spans]


@pytest.mark.parametrize("method", LOGPROB_METHODS)
def test_conformance(folders, method):
    check_detector(folders[method], [answer(tokens) for tokens in [claim(0.1), claim(0.9), *ODD]])


def test_ranks_and_calibrates_new_answers(detector):
    rows = made_up.rows(made_up.records(400, seed=1, k=15))
    wrong, risks = [row.hallucinated for row in rows], [detector.find(row.answer).risk for row in rows]
    assert roc_auc(wrong, risks) > 0.93
    assert calibration_error(wrong, risks) < 0.08


def test_streamed_equals_plain(detector):
    tokens, draft = claim(0.3) + FILLER, Draft()
    for token, p in tokens:
        draft.add(token, msgspec.Raw(json.dumps({"content": [made_up.entry(token, p)]})))
    plain = answer(tokens)
    streamed, whole = detector.find(draft.answer(plain.messages)), detector.find(plain)
    assert (streamed.risk, streamed.spans, streamed.sentences) == (whole.risk, whole.spans, whole.sentences)


@pytest.mark.parametrize("tokens", [claim(0.4) + FILLER, *ODD])
def test_evidence_scores_like_the_original(detector, tokens):
    original = answer(tokens)
    restored = answer_from_evidence(json.loads(json.dumps(evidence_to_json(pack_evidence(original)))))
    assert detector.find(restored).risk == pytest.approx(detector.find(original).risk, abs=1e-5)


def test_extra_ranks_change_nothing(detector):
    fewest = answer(claim(0.4), k=detector.top_logprobs)
    assert detector.find(fewest).risk == pytest.approx(detector.find(answer(claim(0.4))).risk)


@pytest.mark.parametrize("k", [0, 1, 3])
def test_missing_ranks_are_not_read_as_confidence(detector, k):
    finding = detector.find(answer(claim(0.2), k=k))
    assert (finding.risk, finding.reason) == (None, "too_few_logprobs")


def test_wepr_follows_the_papers_equations(folders):
    tensors, calibration = read_tensors(folders["wepr"]), read_card(folders["wepr"]).calibration
    sums = []
    for token, p in claim(0.3):
        listed = [math.exp(each["logprob"]) for each in made_up.entry(token, p, 15)["top_logprobs"]]
        total = tensors["bias"][0] + sum(-w * p * math.log2(p) for w, p in zip(tensors["weights"], listed, strict=True))
        sums.append(calibration.slope * total + calibration.intercept)
    finding = load_detector(folders["wepr"]).find(answer(claim(0.3)))
    assert finding.risk == pytest.approx(1 / (1 + math.exp(-np.mean(sums))))
    assert finding.token_risks == pytest.approx(1 / (1 + np.exp(-np.array(sums))))


def test_spans_land_on_the_doubtful_name(detector):
    assert marked(detector, answer(claim(0.1))) == ["Borinson"]


def test_spans_prefer_names_and_numbers_to_wording(best):
    tokens = [("Then", 0.1), (" the", 0.1), (" splendid", 0.1), (" Eskil", 0.1), (" came", 0.9), (" in", 0.2)]
    assert marked(best, answer([*tokens, (" 18", 0.9), ("47", 0.1), (".", 0.3)])) == ["Eskil", "1847"]


@pytest.mark.parametrize("filler", [FILLER, claim(0.99, "Avel")], ids=["chatter", "sure facts"])
def test_filler_does_not_hide_an_invented_fact(best, filler):
    long = answer(filler * 10 + claim(0.1) + filler * 10)
    finding = best.find(long)
    assert finding.risk == pytest.approx(best.find(answer(claim(0.1))).risk, abs=0.02)
    assert finding.risk > 0.9
    assert [sentence.risk > 0.5 for sentence in finding.sentences] == [n == 10 for n in range(21)]
    assert long.text[finding.sentences[10].start : finding.sentences[10].end] == "It was built by Borinson."
    assert marked(best, long) == ["Borinson"]


def test_filler_within_the_sentence_does_not_hide_it(best):
    assert best.find(answer(claim(0.1)[:-1] + sure("and so on and on") * 20)).risk > 0.9


def test_length_alone_does_not_raise_the_risk(best):
    once = best.find(answer(claim(0.95))).risk
    assert once < 0.1
    assert best.find(answer(claim(0.95) * 10)).risk == pytest.approx(once)
    assert best.find(answer(claim(0.95) + FILLER * 20)).risk <= once + 1e-3


def test_a_kind_of_word_that_training_never_saw_is_no_alarm(best):
    assert best.find(answer([*claim(0.95)[:-1], (" in", 0.95), (" 1847", 0.9), (" tower", 0.9)])).risk < 0.1


def test_a_name_quoted_from_a_passage_is_less_risky(best):
    quoted = answer(claim(0.5), question="Borinson laid the first stone.\n\nWho built the tower?")
    assert best.find(quoted).risk < best.find(answer(claim(0.5))).risk - 0.1


def test_no_risk_for_an_answer_far_beyond_training(detector):
    long = answer(claim(0.1) * 20)
    finding = detector.find(long)
    assert (finding.risk, finding.reason) == (None, "longer_than_trained")
    assert marked(detector, long) == ["Borinson"] * 20


def test_doubtful_wording_in_safe_sentences_is_no_reason_to_abstain(best):
    wording = [*sure("I hope that"), (" this", 0.4), *sure("helps with your question"), (".", 0.99)]
    assert best.find(answer(wording * 10 + claim(0.1) + wording * 10)).risk > 0.9


def test_builtin_detector():
    detector = load_detector("builtin:smollm2-360m")
    assert (detector.method, detector.model) == ("logprobs", "HuggingFaceTB/SmolLM2-360M-Instruct")
    assert detector.find(answer(sure("It was Paris"))).risk < 0.3 < 0.7 < detector.find(answer(claim(0.05))).risk


def test_a_folder_of_format_1_keeps_its_risks():
    folder = Path(__file__).parent / "fixtures" / "format-1"
    assert load_detector(folder).find(answer(claim(0.5) + claim(0.7))).risk == pytest.approx(0.230551, abs=1e-6)
    assert len(read_provenance(folder).set_aside.risks) == 12
