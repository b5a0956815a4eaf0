import json
import re
from html.parser import HTMLParser

import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.workflow.support import completion, labelled_rows, qualm, scripted_upstream, write_lines


@pytest.fixture
def evaluate(tmp_path, trained):
    return lambda rows, *options: qualm(
        "evaluate", write_lines(tmp_path / "rows.jsonl", rows), "--detector", trained, *options
    )


def test_figures_agree_with_scikit_learn_on_the_rows_not_trained_on(evaluate, trained, tmp_path):
    fresh = list(labelled_rows(80, seed=1))
    unlabelled = [row | {"hallucinated": None} for row in labelled_rows(3, seed=2)]
    textual = [{"response": "Ada", "hallucinated": True}]
    report = json.loads(evaluate([*labelled_rows(20), *fresh, *unlabelled, *textual], "--json").stdout)
    assert (report["rows"], report["left_out"]) == (80, {"trained_on": 20, "unlabelled": 3, "no_logprobs": 1})
    assert "trained on 20" in report["warnings"][0]

    scored = qualm("score", write_lines(tmp_path / "fresh.jsonl", fresh), "--detector", trained).stdout
    notes = [json.loads(line)["uncertainty"] for line in scored.splitlines()]
    labels, risks = [row["hallucinated"] for row in fresh], [note["risk"] for note in notes]
    assert report["roc_auc"]["value"] == pytest.approx(roc_auc_score(labels, risks))
    assert report["roc_auc"]["low"] < report["roc_auc"]["value"] < report["roc_auc"]["high"]
    assert report["pr_auc"]["value"] == pytest.approx(average_precision_score(labels, risks))
    entropy = roc_auc_score(labels, [note["scores"]["entropy"] for note in notes])
    assert report["baselines"]["entropy"]["roc_auc"]["value"] == pytest.approx(entropy)
    assert "do not show that the detector is better than the baseline" in report["verdict"]
    half = next(each for each in report["served"] if each["share"] == 0.5)
    assert (
        half["error"] == sum(label for label, risk in zip(labels, risks, strict=True) if risk <= half["threshold"]) / 40
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "holds no rows"),
        (list(labelled_rows(5, seed=1)), "too few rows"),
        (list(labelled_rows(50)), "was trained on these rows"),
        ([row | {"hallucinated": "yes"} for row in labelled_rows(20, seed=1)], "one class only"),
        ([row | {"hallucinated": ""} for row in labelled_rows(20, seed=1)], "has a `hallucinated` label"),
        ([*labelled_rows(20, 1), *labelled_rows(20, 2, model="big")], "come from 2 models"),
        ([{"response": f"a{n}", "hallucinated": n % 2} for n in range(20)], "needs each row's `completion`"),
    ],
)
def test_unusable_rows_get_a_clear_message_and_spare_the_last_report(evaluate, tmp_path, rows, message):
    page = tmp_path / "report.html"
    page.write_text("earlier")
    assert message in evaluate(rows, "--report", page).problem
    assert page.read_text() == "earlier"


def test_another_model_is_measured_with_a_warning(evaluate):
    printed = evaluate([*labelled_rows(20, 1), *labelled_rows(30, 2, model="big")], "--model", "big").stdout
    assert printed.startswith("30 answers")
    assert "fitted for 'tiny' and these answers are from 'big'" in printed


def test_missing_context_can_stand_in_for_the_label(evaluate):
    rows = [row | {"context_missing": not row["hallucinated"]} for row in labelled_rows(30, seed=1)]
    usual, missing = (json.loads(evaluate(rows, "--json", *flag).stdout) for flag in ((), ("--missing-context",)))
    assert missing["roc_auc"]["value"] == pytest.approx(1 - usual["roc_auc"]["value"])


def test_rows_with_context_get_the_lexical_baseline_and_a_judge(evaluate):
    rows = [
        row | {"context": "Eve did." if row["hallucinated"] else "Ada Byron did."} for row in labelled_rows(30, seed=1)
    ]

    def judge(request):
        material = json.loads(request["messages"][1]["content"])
        if "bridge 1-0?" in material["prompt"][0]:
            return completion("Between 0 and 100.", k=0)
        return completion("90%" if "Eve" in material["passages"] else "5", k=0)

    with scripted_upstream(judge) as server:
        baselines = json.loads(evaluate(rows, "--json", "--judge", "big", "--upstream", server.url).stdout)["baselines"]
    assert baselines["lexical"]["roc_auc"]["value"] == 1
    assert baselines["length"]["roc_auc"]["value"] < 0.8
    assert (baselines["judge:big"]["rows"], baselines["judge:big"]["roc_auc"]["value"]) == (29, 1)


def test_the_report_is_one_page_in_which_text_stays_text(evaluate, tmp_path):
    hostile = '<script>alert(1)</script> <img src="x"> \ud83d'
    miss = {"id": hostile, "question": hostile, "answers": [hostile], "completion": completion(hostile, 0.999)}
    page = tmp_path / "new" / "report.html"
    assert evaluate([*labelled_rows(120, seed=1), miss | {"hallucinated": True}], "--report", page).exit_code == 0
    html, tags, parser = page.read_text(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(html)
    assert [attributes["aria-label"] for tag, attributes in tags if tag == "svg"] == [
        *("ROC curve", "Precision and recall", "Reliability", "Error against share served"),
        *("Quality against K", "Weights per rank"),
    ]
    assert not [tag for tag, attributes in tags if tag == "script" or {"src", "href"} & attributes.keys()]
    assert re.search(r"<mark [^>]*>&lt;script&gt;", html.partition("<article>")[2].partition("</article>")[0])
    assert not re.search(r"\bnan\b", html)
