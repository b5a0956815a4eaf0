import msgspec
import numpy as np
import pytest
import yaml
from scipy.stats import binom

from detectors.errors import InputError
from detectors.evidence import evidence_to_json, pack_evidence
from detectors.folder import load_detector
from detectors.thresholds import Plan, Sample, certify, fewest_served, for_block_share, laxer_error, more_labels
from gateway.config import Config
from tests.detection import made_up

NEW = made_up.records(300, seed=3, k=5)


def uniform(random, count):
    """An answer is wrong with the chance that its score says, so a threshold t has an error of t / 2."""
    scores = random.random(count)
    return Sample(scores, random.random(count) < scores)


def config_in(report):
    return msgspec.convert(yaml.safe_load(report.partition("For your config:")[2]), Config)


@pytest.fixture
def certified(qualm, folders, tmp_path):
    def run(records, *more, max_error=0.1, status=0):
        file = [] if records is None else [made_up.write(tmp_path / "rows.jsonl", records)]
        return qualm(
            "threshold", *file, "--detector", folders["logprobs"], "--max-error", max_error, *more, status=status
        )

    return run


@pytest.mark.parametrize("misled", [False, True])
def test_the_guarantee_holds_even_under_a_wrong_plan(misled):
    random = np.random.default_rng(0)
    planning = uniform(random, 500)
    plan = Plan(Sample(planning.scores, planning.wrong & (planning.scores > 0.25)) if misled else planning)
    found = [certify(uniform(random, 1000), plan, 0.1) for _ in range(300)]
    thresholds = np.array([each.threshold for each in found if each])
    assert (thresholds / 2 > 0.1).sum() <= binom.ppf(0.99, 300, 0.1)
    assert misled or len(thresholds) > 200


def test_a_spotless_sample_needs_22_answers():
    plan = Plan(Sample.of(np.linspace(0, 1, 100), [False] * 100))
    assert (fewest_served(0.1, 0.9), fewest_served(0.01, 0.9)) == (22, 230)
    assert certify(Sample.of([0.0] * 21 + [None], [False] * 22), plan, 0.1) is None
    assert certify(Sample.of([0.0] * 22, [False] * 22), plan, 0.1).threshold == 1


def test_prints_a_valid_rule_pinned_to_the_detector(certified, folders):
    config = config_in(certified(None, "--name", "sup: port"))
    (rule,), (entry,) = config.policy.rules, config.detectors
    assert (entry.name, entry.path) == ("sup: port", str(folders["logprobs"]))
    report = certified(None, "--json")
    assert rule.detector == f"sup: port@{load_detector(folders['logprobs']).version}"
    assert (rule.score, rule.above, rule.action) == ("risk", report["threshold"], "block")
    assert report["answers"] == 180
    assert binom.cdf(report["wrong_served"], report["served"], 0.1) <= 0.1


def test_counts_are_those_of_the_printed_threshold(certified, folders):
    report, detector = certified(NEW, "--json"), load_detector(folders["logprobs"])
    served = [row for row in made_up.rows(NEW) if not detector.find(row.answer).risk > report["threshold"]]
    assert (report["served"], report["wrong_served"]) == (len(served), sum(row.hallucinated for row in served))


def test_never_uses_rows_that_were_fitted_on(certified, training_records):
    renamed = [each | {"id": f"new-{n}", "group": f"new-{n}"} for n, each in enumerate(training_records)]
    report = certified(renamed, "--json")
    assert report["left_out"] == {"fitted_on": 420}
    assert report["threshold"] == certified(None, "--json")["threshold"]


def test_copies_are_no_new_evidence(certified):
    report = certified([each | {"id": f"{n}{each['id']}"} for n in range(20) for each in NEW[:15]], "--json", status=1)
    assert (report["answers"], report["rule"], report["certified"]) == (15, None, False)
    assert 7 < report["more_labels"] < 200
    assert f"about {report['more_labels']} more labels" in certified(NEW[:15], status=1)


def test_says_when_more_labels_would_not_help(certified):
    assert "unlikely to help" in certified([each | {"hallucinated": True} for each in NEW], max_error=0.01, status=1)


def test_the_labels_asked_for_are_mostly_enough():
    random = np.random.default_rng(0)
    plan, held = Plan(uniform(random, 2000)), uniform(random, 100)
    more, laxer = more_labels(held, plan, plan, 0.1, 0.9), laxer_error(plan, 100, 0.1, 0.9)
    assert more <= 2000
    assert laxer <= 0.4
    assert sum(bool(certify(held + uniform(random, more), plan, 0.1)) for _ in range(100)) > 70
    assert sum(bool(certify(uniform(random, 100), plan, laxer)) for _ in range(100)) > 60


def test_promises_no_certificate_from_a_test_that_starts_too_lax():
    random = np.random.default_rng(0)
    planning, held = uniform(random, 500), uniform(random, 1000)
    misled = Plan(Sample(planning.scores, planning.scores > 0.5))
    assert certify(held, misled, 0.1) is None
    assert more_labels(held, misled, Plan(held), 0.1, 0.9) is None


def test_never_asks_for_an_absurd_number_of_labels():
    barely = Plan(Sample.of(np.zeros(10_000), np.arange(10_000) < 990))
    assert more_labels(Sample.of([0.0] * 32, np.arange(32) < 3), barely, barely, 0.1, 0.9) is None
    assert laxer_error(barely, 32, 0.1, 0.9) == 0.3


def test_a_handful_of_labels_gives_no_estimate(qualm, tmp_path):
    file = made_up.write(tmp_path / "rows.jsonl", NEW[:12])
    assert "at least 50 more labels, and usually several" in qualm("threshold", file, "--max-error", 0.1, status=1)


def test_answers_without_their_prompts_certify_nothing(certified):
    with pytest.raises(InputError, match="300 have no `messages`"):
        certified([each | {"messages": []} for each in NEW])


def test_one_model_at_a_time(qualm, tmp_path):
    others = [each | {"model": "other"} for each in made_up.records(50, seed=4, k=5)]
    command = ["threshold", made_up.write(tmp_path / "rows.jsonl", NEW + others), "--max-error", 0.15]
    with pytest.raises(InputError, match=r"2 models: 'made-up' \(300 rows\), 'other'"):
        qualm(*command)
    report = qualm(*command, "--model", "made-up")
    assert " of 225, " in report
    assert config_in(report).policy.rules[0].model == "made-up"
    assert "of 'made-up', 'other'" in qualm(*command, "--any-model")


def test_labels_picked_by_score_certify_nothing(certified, qualm, tmp_path):
    exported = [
        {"id": row.id, "hallucinated": row.hallucinated, "evidence": evidence_to_json(pack_evidence(row.answer))}
        for row in made_up.rows(NEW)
    ]
    picked = [each | {"sampled_at_random": False} for each in NEW]
    for records in (exported, picked):
        with pytest.raises(InputError, match="300 were not sampled at random"):
            certified(records)
    report = certified([each | {"sampled_at_random": n >= 50} for n, each in enumerate(exported)], "--json")
    assert (report["answers"], report["left_out"]) == (250, {"not_sampled_at_random": 50})

    qualm("train", made_up.write(tmp_path / "picked.jsonl", picked), "--out", tmp_path / "out")
    with pytest.raises(InputError, match="90 were not sampled at random"):
        qualm("threshold", "--detector", tmp_path / "out", "--max-error", 0.1)


def test_another_models_answers_are_refused(certified):
    with pytest.raises(InputError, match="from model 'other'"):
        certified([each | {"model": "other"} for each in NEW])


def test_certifies_a_label_free_score(qualm, tmp_path):
    report = qualm("threshold", made_up.write(tmp_path / "rows.jsonl", NEW), "--max-error", 0.15, "--json")
    assert (report["score"], report["certified"], report["answers"]) == ("entropy", True, 225)


@pytest.mark.parametrize("score", ["entropy", "epr", "risk"])
def test_block_share_from_answers_or_their_scores(qualm, folders, tmp_path, score):
    answers = made_up.write(tmp_path / "rows.jsonl", [each | {"hallucinated": None} for each in NEW])
    detector = ["--detector", folders["logprobs"]]
    (tmp_path / "scored.jsonl").write_text(qualm("score", answers, *detector))
    flags = ["--score", score, "--block-share", 0.05]
    report = qualm("threshold", answers, *flags, *(detector if score == "risk" else []))
    assert config_in(report).policy == config_in(qualm("threshold", tmp_path / "scored.jsonl", *flags)).policy
    assert "Uncertified" in report
    (rule,) = config_in(report).policy.rules
    notes = [each["uncertainty"] for each in map(msgspec.json.decode, (tmp_path / "scored.jsonl").read_text().split())]
    assert sum((note["scores"] | note)[score] > rule.above for note in notes) == 15


def test_a_label_free_threshold_is_read_at_the_gateways_ranks(qualm, tmp_path):
    file = made_up.write(tmp_path / "rows.jsonl", made_up.records(40, k=15))
    flags = ["--score", "epr", "--block-share", 0.1]
    default, more = (config_in(qualm("threshold", file, *flags, *k)) for k in ([], ["--top-logprobs", 10]))
    assert (default.top_logprobs, more.top_logprobs) == (Config().top_logprobs, 10)
    assert default.policy.rules[0].above < more.policy.rules[0].above


def test_ties_never_block_more_than_the_share():
    assert for_block_share(np.array([1.0] * 8 + [2.0] * 2), 0.1) == 2
    assert for_block_share(np.array([1e-7, 2e-7]), 0.5) == 1e-7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["f"], "either"),
        (["f", "--max-error", 0.1, "--block-share", 0.1], "either"),
        (["f", "--max-error", 10], "between 0 and 1"),
        (["--block-share", 0.1], "give a FILE"),
        (["f", "--score", "vibes", "--block-share", 0.1], "no score"),
        (["--detector", "builtin:smollm2-360m", "--max-error", 0.1], "no groups were set aside"),
    ],
)
def test_bad_arguments(qualm, arguments, message):
    with pytest.raises(InputError, match=message):
        qualm("threshold", *arguments)
