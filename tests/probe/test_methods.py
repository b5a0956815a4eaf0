"""Training each method with a tiny reader, and using what it wrote."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from detectors.answer import Answer
from detectors.errors import InputError
from detectors.folder import load_detector, read_card
from detectors.logprobs import Logprobs
from detectors.metrics import roc_auc
from detectors.probe import source
from detectors.probe.pooled_fit import fit_catboost, trees_of
from detectors.probe.pooled_head import PooledHead, reduce
from detectors.probe.reader import Reader
from detectors.training import Options, train
from tests.detection.conformance import check_detector
from tests.probe.samples import labelled_rows, save_reader

UNSEEN = labelled_rows(20, seed=1)


@pytest.fixture
def fit(tiny_reader, tmp_path):
    def fit(method, classifier=None, rows=None, reader=tiny_reader, set_aside=0):
        options = Options(method, set_aside=set_aside, reader=reader, classifier=classifier)
        train(rows or labelled_rows(60), tmp_path / "detector", options)
        return tmp_path / "detector"

    return fit


def auc_of(folder, rows=UNSEEN):
    detector = load_detector(folder)
    return roc_auc([row.hallucinated for row in rows], [detector.find(row.answer).risk for row in rows])


def with_logprobs(rows):
    """Half of the answers that the context supports are wrong all the same, and only their logprobs show it."""
    changed = []
    for index, row in enumerate(rows):
        doubted, text = index % 4 == 0, row.answer.text
        starts = [0, *(at for at, letter in enumerate(text) if letter == " ")]
        top = np.log([[0.4, 0.3, 0.2] if doubted else [0.9, 0.05, 0.02]] * len(starts))
        answer = replace(row.answer, logprobs=Logprobs(top[:, 0], top), starts=starts, ends=[*starts[1:], len(text)])
        changed.append(replace(row, answer=answer, model="m", hallucinated=row.hallucinated or doubted))
    return changed


@pytest.mark.parametrize("spans", [True, False], ids=["span labels", "answer labels"])
def test_the_probe_points_at_the_unsupported_words(fit, spans):
    folder = fit("probe", rows=labelled_rows(60, spans=spans))
    check_detector(folder, [row.answer for row in UNSEEN[:4]])
    detector = load_detector(folder)
    for row in UNSEEN:
        finding = detector.find(row.answer)
        assert (finding.risk > 0.5) == bool(finding.spans) == row.hallucinated
        assert max(each.risk for each in finding.sentences) == pytest.approx(finding.risk)
        if row.hallucinated:
            assert all(span.start >= row.spans[0].start - 12 for span in finding.spans)


@pytest.mark.parametrize("classifier", ["logistic", "max,logistic", "attention", "catboost,mean"])
def test_the_pooled_probe_learns_with_each_choice(fit, classifier):
    if "catboost" in classifier:
        pytest.importorskip("catboost")
    folder = fit("pooled-probe", classifier)
    check_detector(folder, [row.answer for row in UNSEEN[:2]])
    assert set(classifier.split(",")) <= set(map(str, read_card(folder).settings.values()))
    assert auc_of(folder) > 0.8


def test_a_new_row_lands_among_its_neighbours_in_a_umap_embedding():
    """UMAP itself compiles for most of a minute, so only the benchmark runs it."""
    anchors = np.random.default_rng(0).normal(size=(40, 8)) + np.repeat([[0], [9]], 20, axis=0)
    tensors = {"centre": 0, "spread": 1, "anchors": anchors, "embedding": np.repeat([[1, 2], [-5, 0]], 20, axis=0)}
    assert reduce(tensors, np.array([[8.0] * 8, [1.0] * 8])) == pytest.approx(np.array([[-5, 0], [1, 2]]))


def test_exported_trees_score_as_catboost_does():
    pytest.importorskip("catboost")
    table = np.random.default_rng(0).normal(size=(200, 30)).astype(np.float32)
    model = fit_catboost(table[:100], table[:100, 0] * table[:100, 1] > 0.3)
    ours = PooledHead({"classifier": "catboost"}, trees_of(model)).logits(table[100:])
    assert ours == pytest.approx(model.predict(table[100:], prediction_type="RawFormulaVal"))


def test_tabpfn_is_pinned_to_v2_and_refitted_from_the_folder(fit, monkeypatch):
    """Its weights are not at hand, so a nearest-neighbour rule stands in for the network."""
    tabpfn = pytest.importorskip("tabpfn")
    from sklearn.neighbors import KNeighborsClassifier

    def stand_in(self, table, labels):
        assert "tabpfn-v2-classifier" in str(self.model_path)
        return KNeighborsClassifier().fit(table, labels)

    monkeypatch.setattr(tabpfn.TabPFNClassifier, "fit", stand_in)
    assert auc_of(fit("pooled-probe", "tabpfn,mean")) > 0.8


def test_fused_catches_what_either_signal_alone_misses(fit):
    folder, rows = fit("fused", rows=with_logprobs(labelled_rows(80))), with_logprobs(UNSEEN)
    check_detector(folder, [row.answer for row in rows[:4]])
    assert auc_of(folder, rows) > 0.95


def test_a_second_run_reads_nothing(fit, monkeypatch):
    first = read_card(fit("probe", set_aside=0.2)).version
    monkeypatch.delattr(Reader, "step")
    assert read_card(fit("probe", set_aside=0.2)).version == first


def test_an_absent_device_is_refused_though_every_row_is_cached(probe_folder, tiny_reader, tmp_path):
    with pytest.raises(InputError, match="`cuda:99` is not available"):
        train(labelled_rows(60), tmp_path / "again", Options("probe", 0, reader=tiny_reader, device="cuda:99"))


def test_a_damaged_cache_is_read_again(fit, tmp_path, monkeypatch):
    monkeypatch.setenv("QUALM_CACHE_DIR", str(tmp_path / "cache"))
    fit("probe")
    next((tmp_path / "cache" / "readings").iterdir()).write_bytes(b"half")
    assert auc_of(fit("probe")) == 1


def test_a_detector_is_refused_once_its_reader_has_changed(fit, tiny_reader, tmp_path):
    reader = shutil.copytree(tiny_reader, tmp_path / "reader")
    folder = fit("probe", reader=str(reader))
    save_reader(reader, seed=1)
    with pytest.raises(InputError, match="fitted with another reader"):
        load_detector(folder).open_reader("cpu")


@pytest.mark.parametrize(("module", "extra"), [("torch", "probe"), ("catboost", "catboost"), ("tabpfn", "tabpfn")])
def test_a_missing_extra_names_its_install_command(fit, monkeypatch, module, extra):
    monkeypatch.setattr(source, "find_spec", lambda name: None if name == module else name)
    with pytest.raises(InputError, match=rf"pip install 'qualm-gateway\[{extra}\]'"):
        fit("pooled-probe", None if extra == "probe" else extra)


def test_wrong_choices_are_named(fit, tmp_path):
    with pytest.raises(InputError, match="no choice 'forest'"):
        fit("pooled-probe", "forest")
    with pytest.raises(InputError, match="pass --method pooled-probe"):
        fit("probe", "catboost")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        fit("probe", reader=str(tmp_path))


def test_answers_that_cannot_be_judged_get_a_reason(probe_folder):
    detector, answer = load_detector(probe_folder), UNSEEN[0].answer
    assert detector.find(replace(answer, messages=answer.messages[1:])).reason == "no_context"
    assert detector.find(Answer("word " * 20_000, answer.messages)).reason == "probe_input_too_long"


def test_loading_a_probe_imports_nothing_heavy(probe_folder):
    code = (
        "import sys, gateway.probe.service; from detectors.folder import load_detector; load_detector(sys.argv[1]);"
        "print(*{'torch', 'transformers', 'sklearn', 'scipy'} & set(sys.modules), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", code, probe_folder]) == b""


def test_score_prints_nothing_but_its_rows(probe_folder, tmp_path):
    answer, rows = UNSEEN[1].answer, tmp_path / "rows.jsonl"
    rows.write_text(json.dumps({"id": "a", "messages": answer.messages, "response": answer.text}))
    printed = subprocess.check_output([sys.executable, "-m", "gateway", "score", rows, "--detector", probe_folder])
    assert json.loads(printed)["uncertainty"]["risk"] > 0.5
