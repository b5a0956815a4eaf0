import json
import random
import shutil

import pytest

from detectors import training
from detectors.errors import InputError
from detectors.evidence import evidence_to_json, pack_evidence
from detectors.folder import load_detector, read_card, read_provenance
from detectors.provenance import fitted_on
from detectors.training import Options, train
from detectors.training_set import default_method
from tests.detection import made_up

RECORDS = made_up.records(100, seed=2, k=5)


def trained(tmp_path, records=RECORDS, **options):
    return train(made_up.rows(records), tmp_path / "out", Options(**options)).card


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_command_reports_held_out_figures_beside_entropy(qualm, tmp_path):
    extra = [RECORDS[0] | {"hallucinated": None}, {"id": "t", "response": "Oslo", "hallucinated": True}]
    files = [
        made_up.write(tmp_path / "a.jsonl", RECORDS[:50] + extra),
        made_up.write(tmp_path / "b.jsonl", RECORDS[50:]),
    ]
    report = qualm("train", *files, "--out", tmp_path / "out", "--json")
    assert (report["method"], report["model"], report["top_logprobs"]) == ("logprobs", "made-up", 5)
    assert (report["rows"], report["set_aside_groups"]) == (70, 30)
    assert report["left_out"] == {"no_label": 1, "no_logprobs": 1}
    assert report["held_out"]["detector"]["roc_auc"]["value"] > 0.9
    assert "no better than `entropy`" in qualm("train", *files, "--out", tmp_path / "out", "--method", "epr")


def test_says_so_when_labels_are_noise(qualm, tmp_path):
    coin = random.Random(0)
    file = made_up.write(tmp_path / "a.jsonl", [each | {"hallucinated": coin.random() < 0.5} for each in RECORDS])
    assert "no better than chance" in qualm("train", file, "--out", tmp_path / "out")


def test_default_method():
    assert default_method(made_up.rows(RECORDS[:3]))[0] == "logprobs"
    assert default_method(made_up.rows([RECORDS[0] | {"context": "A passage."}]))[0] == "fused"
    assert default_method(made_up.rows([{"response": "Oslo"}]))[0] == "probe"
    assert default_method(made_up.rows([RECORDS[0] | {"messages": []}]))[0] == "wepr"


def test_wepr_settles_for_the_ranks_that_the_rows_have(tmp_path):
    assert trained(tmp_path, method="wepr").top_logprobs == 5


def test_order_of_rows_does_not_matter_but_labels_do(tmp_path):
    version = trained(tmp_path, set_aside=0).version
    assert trained(tmp_path, RECORDS[::-1], set_aside=0).version == version
    flipped = RECORDS[0] | {"hallucinated": not RECORDS[0]["hallucinated"]}
    assert trained(tmp_path, [flipped, *RECORDS[1:]], set_aside=0).version != version


def test_set_aside_groups_take_no_part_in_fitting(tmp_path):
    version = trained(tmp_path).version
    was_fitted = list(map(fitted_on(tmp_path / "out"), made_up.rows(RECORDS)))
    assert sum(was_fitted) == 70
    changed = [
        each if fitted else each | {"hallucinated": True} for each, fitted in zip(RECORDS, was_fitted, strict=True)
    ]
    assert trained(tmp_path, changed).version == version


def test_a_question_never_straddles_the_split_even_under_two_groups(tmp_path):
    card = trained(tmp_path, [each | {"group": f"{copy}{each['id']}"} for copy in "ab" for each in RECORDS])
    assert (card.rows, card.groups) == (140, 70)
    assert len(read_provenance(tmp_path / "out").set_aside.risks) == 30


def test_a_prompt_that_every_group_shares_joins_none(tmp_path):
    same = [each | {"group": each["id"], "messages": RECORDS[0]["messages"]} for each in RECORDS]
    assert trained(tmp_path, same, set_aside=0).groups == 100


def test_evidence_trains_like_the_original(tmp_path):
    rows = made_up.rows(RECORDS)
    exported = [
        {"id": row.id, "group": row.group, "hallucinated": row.hallucinated}
        | {"evidence": evidence_to_json(pack_evidence(row.answer))}
        for row in rows
    ]
    risks = []
    for records in (exported, RECORDS):
        trained(tmp_path, records, set_aside=0)
        risks.append([load_detector(tmp_path / "out").find(row.answer).risk for row in rows[:20]])
    assert risks[0] == pytest.approx(risks[1], abs=1e-3)
    assert all(map(fitted_on(tmp_path / "out"), made_up.rows([each | {"group": "new"} for each in exported])))


def test_folder_holds_no_text_and_records_sampling(tmp_path):
    card = trained(tmp_path, [each | {"sampling": {"temperature": 0.7}} for each in RECORDS])
    assert card.sampling == [{"temperature": 0.7}]
    assert card.lengths.longest == 7
    assert not any(word in b"".join(contents(tmp_path / "out").values()) for word in (b"tower", b"Borin"))


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([], {}, "has a label"),
        ([each | {"hallucinated": False} for each in RECORDS], {}, "both classes"),
        (RECORDS[:10], {}, "too few rows: 10"),
        ([each | {"messages": RECORDS[0]["messages"]} for each in RECORDS], {}, "unless they set `group`"),
        ([each | {"messages": []} for each in RECORDS], {"method": "logprobs"}, "100 no_prompt; add `messages`"),
        (RECORDS[:24], {}, "--set-aside 0"),
        ([each | {"hallucinated": n < 2} for n, each in enumerate(RECORDS)], {}, "too few rows of one class"),
        ([*RECORDS, RECORDS[0] | {"model": "other"}], {}, r"2 models: 'made-up' \(100 rows\), 'other'"),
        ([{"response": "Oslo", "hallucinated": True}], {"method": "wepr"}, "needs logprobs"),
        (RECORDS, {"method": "magic"}, "no method 'magic'"),
        (RECORDS, {"set_aside": 1}, "--set-aside"),
        (RECORDS, {"reader": "some/model"}, "no reader"),
        (RECORDS, {"top_logprobs": 15}, "too_few_logprobs"),
    ],
)
def test_rows_that_will_not_do(tmp_path, records, options, message):
    with pytest.raises(InputError, match=message):
        trained(tmp_path, records, **options)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_run_keeps_the_earlier_detector(tmp_path, monkeypatch):
    trained(tmp_path, method="epr")
    before = contents(tmp_path / "out")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "write_provenance", interrupt)
    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path)
    assert contents(tmp_path / "out") == before
    assert [each.name for each in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("name", ["thesis.tex", "weights.safetensors", "detector.json"])
def test_replaces_nothing_but_a_detector(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        trained(tmp_path)
    assert contents(tmp_path / "out") == {name: b"mine"}


def test_an_alias_and_its_snapshot_are_one_model_and_two_snapshots_are_two(tmp_path):
    def named(*models):
        return [each | {"model": models[n % len(models)]} for n, each in enumerate(RECORDS)]

    assert trained(tmp_path, named("GPT", "gpt-2024-05-13")).model == "gpt-2024-05-13"
    with pytest.raises(InputError, match="2 models"):
        trained(tmp_path, named("gpt", "gpt-2024-05-13", "gpt-2024-08-06"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2, "method": 7}, "upgrade"),
        ({"method": "os.system"}, "`method`"),
        ({"top_logprobs": "five"}, "top_logprobs"),
        ({"files": ["../secret"]}, "`files`"),
        ({"calibration": {"slope": 2.0}}, "has changed"),
        ({"lengths": {"longest": 5000}}, "has changed"),
    ],
)
def test_damaged_cards(folders, tmp_path, change, message):
    card = shutil.copytree(folders["wepr"], tmp_path / "copy") / "detector.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_detector(card.parent)


@pytest.mark.parametrize(("path", "message"), [("nowhere", "not a detector"), ("builtin:../x", "builtin:smollm2-360m")])
def test_missing_folders(path, message):
    with pytest.raises(InputError, match=message):
        read_card(path)
