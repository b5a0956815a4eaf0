import gzip
import json
import math
import subprocess
import sys
from itertools import islice

import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from detectors import entropy, epr, load_detector, perplexity, score, score_choices
from detectors.errors import InputError
from detectors.metrics import calibration_error, roc_auc
from detectors.rows import read_rows
from detectors.training import held_out_risks
from tests.detection import made_up
from tests.support import replies

SHORT = "data/answers/triviaqa-smollm2-1.7b.jsonl.gz"


def test_label_free_scores_by_hand():
    listed = [{"token": "a", "logprob": math.log(0.5)}, {"token": "b", "logprob": math.log(0.25)}]
    logprobs = {"content": [listed[1] | {"top_logprobs": listed}]}
    reply = {"choices": [{"message": {"content": "b"}, "logprobs": logprobs}]}
    assert epr(reply) == pytest.approx(1)
    assert epr(reply, top_logprobs=1) == pytest.approx(0.5)
    assert entropy(reply) == pytest.approx(1 - 0.25 * math.log2(0.25 / 48))
    assert perplexity(reply) == pytest.approx(4)
    assert epr({"choices": [{"message": {"content": "b"}}]}) is None


def test_sdk_objects_and_dicts_of_all_three_apis_score_alike(folders):
    detector, say = (
        load_detector(folders["logprobs"]),
        replies.Say(replies.sure("It was") + replies.unsure(" Borinson")),
    )
    asks = {
        "chat": (ChatCompletion, {"logprobs": True, "top_logprobs": 5}),
        "completions": (Completion, {"logprobs": 5}),
        "responses": (Response, {"include": [replies.INCLUDE], "top_logprobs": 5}),
    }
    notes = []
    for api, (kind, fields) in asks.items():
        reply = replies.plain(api, {"model": made_up.MODEL, **fields}, [say])
        notes += [score(each, detector, messages="Where?") for each in (reply, kind.construct(**reply))]
    assert notes[0].risk > 0.5
    assert [(span.start, span.end) for span in notes[0].spans] == [(7, 15)]
    assert notes == notes[:1] * 6


def test_every_choice():
    says = [replies.Say(replies.sure("Oslo")), replies.Say(replies.unsure("Bergen"))]
    first, second = score_choices(replies.plain("chat", {"model": "m", "logprobs": True, "top_logprobs": 5}, says))
    assert first.scores["entropy"] < 0.2 < 2 < second.scores["entropy"]
    assert (first.risk, first.reason) == (None, "no_detector")


def test_no_risk_for_another_model(folders):
    detector, reply = load_detector(folders["wepr"]), made_up.completion(made_up.claim(0.1), model="other")
    assert score(reply, detector).reason == "other_model"
    assert score(reply, detector, any_model=True).risk > 0.5


def test_mistakes(folders):
    with pytest.raises(InputError, match="messages"):
        score(made_up.completion(made_up.claim(0.1)), load_detector(folders["logprobs"]))
    with pytest.raises(InputError, match="cannot read a str"):
        score("Oslo")


def test_scoring_imports_nothing_heavy(folders):
    code = (
        "import json, sys, detectors; assert 'numpy' not in sys.modules\n"
        "for path in sys.argv[2:]:\n"
        "    assert detectors.score(json.loads(sys.argv[1]), detectors.load_detector(path), messages='Who?').risk\n"
        "assert not {'sklearn', 'scipy', 'torch', 'aiohttp', 'openai', 'gateway'} & set(sys.modules)"
    )
    reply = json.dumps(made_up.completion(made_up.claim(0.5)))
    subprocess.run([sys.executable, "-c", code, reply, *folders.values()], check=True)


@pytest.mark.filterwarnings("ignore")
def test_epr_agrees_with_artefactual(reference_dir):
    peer = pytest.importorskip("artefactual.scoring").EPR(k=15)[:-1]
    for file in (reference_dir / "data" / "answers").glob("*.jsonl.gz"):
        with gzip.open(file) as lines:
            completions = [json.loads(line)["completion"] for line in islice(lines, 80)]
        in_nats = [epr(each, top_logprobs=15) * math.log(2) for each in completions]
        assert in_nats == pytest.approx(peer.transform(completions)[:, 0], abs=1e-5)


def test_logprobs_beats_wepr_on_recorded_answers(reference_dir):
    rows = list(read_rows(reference_dir / SHORT))
    wrong, best = [row.hallucinated for row in rows], held_out_risks(rows, "logprobs", 5)
    assert roc_auc(wrong, best) > roc_auc(wrong, held_out_risks(rows, "wepr", 15)) + 0.035
    assert calibration_error(wrong, best) < 0.05
