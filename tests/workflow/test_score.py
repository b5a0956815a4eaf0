import json
import subprocess
import tracemalloc
from contextlib import redirect_stdout

import aiohttp
import pytest

from gateway.cli.score import command
from gateway.config_file import load_config
from gateway.server import serving
from tests.workflow.support import completion, labelled_rows, qualm, scripted_upstream, start_qualm, write_lines


@pytest.fixture
def score(tmp_path):
    def run(rows, *options):
        result = qualm("score", write_lines(tmp_path / "rows.jsonl", rows), *options)
        return [json.loads(line) for line in result.stdout.split("\n") if line]

    return run


def test_scores_need_no_detector_and_missing_logprobs_are_not_confidence(score):
    rows = [{"id": "half \ud83d", "completion": completion("Ada", 0.5, k=2)}, {"response": "Ada"}]
    first, second = score(rows)
    assert first["id"] == "half \ud83d"
    assert (first["uncertainty"]["scores"]["epr"], first["uncertainty"]["reason"]) == (pytest.approx(1), "no_detector")
    assert (second["id"], second["uncertainty"]["status"], second["uncertainty"]["scores"]) == ("2", "unscored", {})


def test_top_logprobs_is_raised_to_what_the_detector_needs(score, trained):
    def k(*options):
        return score([{"completion": completion("Ada", k=12)}], *options)[0]["uncertainty"]["top_logprobs"]

    assert (k(), k("--top-logprobs", 2), k("--top-logprobs", 2, "--detector", trained)) == (5, 2, 5)
    assert k("--top-logprobs", 20) == 12


def test_risk_is_for_the_model_fitted_on(score, trained):
    rows = [{"completion": completion("Ada Byron", model=model)} for model in ("tiny", "Tiny-2025-01-31", "big")]
    own, snapshot, other = (line["uncertainty"] for line in score(rows, "--detector", trained))
    assert 0 < own["risk"] == snapshot["risk"] < 1
    assert (other["risk"], other["reason"]) == (None, "other_model")
    assert score(rows, "--detector", trained, "--any-model")[2]["uncertainty"]["risk"] == own["risk"]


def test_reads_a_pipe_and_names_a_bad_line():
    process = start_qualm("score", "-", stdin=subprocess.PIPE)
    printed, errors = process.communicate(json.dumps({"id": 7, "completion": completion("Ada")}) + "\n{oops\n")
    assert json.loads(printed)["id"] == "7"
    assert (process.returncode, errors.count("\n")) == (1, 1)
    assert "line 2: not valid JSON" in errors


def test_memory_does_not_grow_with_the_file(tmp_path, trained):
    def peak(count):
        file = write_lines(tmp_path / "rows.jsonl", labelled_rows(count))
        with (tmp_path / "out").open("w") as out, redirect_stdout(out):
            tracemalloc.start()
            command(file, [str(trained)])
            size = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return size

    peak(1)
    assert peak(2000) < peak(200) + 50_000


async def test_the_gateway_a_row_and_an_audit_export_score_alike(score, trained, tmp_path):
    reply, messages = completion("Ada Byron", 0.7, k=9), [{"role": "user", "content": "Who?"}]
    config = tmp_path / "config.yaml"
    config.write_text(
        json.dumps({"audit": {"url": f"sqlite:///{tmp_path}/a.db"}, "detectors": [{"path": str(trained)}]})
    )
    with scripted_upstream(lambda _: reply) as server:
        async with serving(load_config(config, upstream=server.url, port=0)) as url, aiohttp.ClientSession() as session:
            response = await session.post(f"{url}/v1/chat/completions", json={"model": "tiny", "messages": messages})
            live = (await response.json())["choices"][0]["uncertainty"]
    exported = json.loads(qualm("audit", "export", "--evidence", "--config", config).stdout)
    rows = [{"messages": messages, "completion": reply}, exported]
    whole, textless = (line["uncertainty"] for line in score(rows, "--detector", trained))
    assert whole == live | {"id": None}
    assert textless["risk"] == pytest.approx(live["risk"], abs=1e-5)


async def test_the_route_finds_the_detector_of_a_snapshots_alias(score, trained, tmp_path):
    rows = [{"question": "Who?", "completion": completion("Ada", model=name)} for name in ("tiny-2025-01-31", "big")]
    config = tmp_path / "config.yaml"
    config.write_text(
        json.dumps({"audit": {"url": f"sqlite:///{tmp_path}/a.db"}, "detectors": [{"path": str(trained)}]})
    )
    with scripted_upstream(lambda _: {}) as server:
        async with serving(load_config(config, upstream=server.url, port=0)) as url, aiohttp.ClientSession() as session:
            replies = [await (await session.post(f"{url}/v1/uncertainty/score", json=row)).json() for row in rows]
    risks = [reply["uncertainty"]["risk"] for reply in replies]
    assert risks == [score(rows, "--detector", trained)[0]["uncertainty"]["risk"], None]
    assert risks[0] > 0
