import json
import signal
import socket
import threading
from collections import Counter

import pytest

from detectors.rows import read_rows
from gateway.chat import Whereabouts
from tests.workflow.support import (
    completion,
    qualm,
    read_lines,
    refusal,
    scripted_upstream,
    start_qualm,
    write_lines,
)


def questions(count):
    return [
        {"id": f"q{n}", "question": f"Capital {n}?", "answers": ["Quito" if n % 2 else "Lima"]} for n in range(count)
    ]


def lima(request):
    return completion("It is Lima.", k=request.get("top_logprobs", 0))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "answers.jsonl"


@pytest.fixture
def collect(tmp_path, out):
    def run(server, *options, asked=None, runner=qualm):
        file = write_lines(tmp_path / "questions.jsonl", asked or questions(4))
        where = ("--upstream", server.url) if server else ()
        return runner("collect", file, "--model", "tiny", "--out", out, *where, *options)

    return run


def labels(out):
    return [(row["hallucinated"], row["grader"]) for row in read_lines(out)]


def test_asks_at_once_grades_and_writes_rows_in_order(collect, out):
    together = threading.Barrier(4, timeout=20)
    with scripted_upstream(lambda request: (together.wait(), lima(request))[1]) as server:
        result = collect(server, "--system", "Be brief.", "--max-tokens", 9, "--json")
    summary = json.loads(result.stdout)
    assert (summary["rows"], summary["wrong"], summary["failed"]) == (4, 2, 0)
    assert labels(out) == [(False, "aliases"), (True, "aliases")] * 2
    row = next(read_rows(out))
    assert (row.id, row.model, row.sampling) == ("q0", "tiny", {"temperature": 1.0, "max_tokens": 9})
    assert [message["content"] for message in row.answer.messages] == ["Be brief.", "Capital 0?"]
    assert row.answer.logprobs.k == 15
    assert sorted(file.name for file in out.parent.iterdir()) == ["answers.jsonl", "questions.jsonl"]


def test_gzip_and_odd_text_survive_a_second_run(collect, tmp_path):
    packed, text = tmp_path / "answers.jsonl.gz", "Lima \ud83d \x00 \u2028 !"
    asked = [{"question": text, "answers": "Lima"}, *questions(1)]
    with scripted_upstream(lambda _: completion(text)) as server:
        collect(server, "--out", packed, "--limit", 1, asked=asked)
        collect(server, "--out", packed, asked=asked)
    assert [request["messages"][0]["content"] for request in server.requests] == [text, "Capital 0?"]
    assert packed.read_bytes().startswith(b"\x1f\x8b")
    assert [row.hallucinated for row in read_rows(packed)] == [False, False]


def test_retries_what_may_pass_and_reports_what_cannot(collect, out):
    tries = Counter()

    def flaky(request):
        question = request["messages"][0]["content"]
        tries[question] += 1
        if question == "Capital 3?":
            return refusal(400, "too long")
        return (
            refusal(429 if tries[question] == 1 else 503, "busy", retry_after=0)
            if tries[question] < 3
            else lima(request)
        )

    with scripted_upstream(flaky) as server:
        assert "1 questions got no answer" in collect(server).problem
    assert sorted(tries.values()) == [1, 3, 3, 3]
    with scripted_upstream(lima) as server:
        assert collect(server).exit_code == 0
    assert (len(server.requests), len(read_lines(out))) == (1, 4)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_resumes_after_an_interruption(collect, out, stop):
    reached, release = threading.Event(), threading.Event()

    def stalls(request):
        if request["messages"][0]["content"] == "Capital 3?":
            reached.set()
            release.wait(30)
        return lima(request)

    with scripted_upstream(stalls) as server:
        collect(server, "--limit", 1)
        process = collect(server, "--concurrency", 1, runner=start_qualm)
        assert reached.wait(30)
        assert "another `qualm collect`" in collect(server).problem
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=30)[1]
        release.set()
        assert len(read_lines(out)) == (3 if stop == signal.SIGINT else 1)
        collect(server)
    assert [row["id"] for row in read_lines(out)] == ["q0", "q1", "q2", "q3"]
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--model", "other"), "one model"),
        (("--temperature", 0.5), "same settings"),
        (("--system", "Hi"), "system prompt"),
    ],
)
def test_a_file_is_never_mixed(collect, out, options, message):
    with scripted_upstream(lima) as server:
        collect(server, "--limit", 2)
        before = out.read_bytes()
        assert message in collect(server, *options).problem
    assert out.read_bytes() == before


def test_a_foreign_file_is_left_alone(collect, out):
    out.write_text("my notes\n")
    with scripted_upstream(lima) as server:
        assert "line 1: not a whole row" in collect(server).problem
    assert (out.read_text(), server.requests) == ("my notes\n", [])
    assert not list(out.parent.glob("*.partial*"))


def test_a_failed_grading_is_no_label_and_is_tried_again(collect, out):
    verdicts = ["<think>Is it incorrect?</think>\n**Correct**", "INCORRECT. It is Quito.", "No idea, sorry.", None]

    def reply(request):
        if request["model"] == "tiny":
            return lima(request)
        verdict = verdicts[int(json.loads(request["messages"][1]["content"])["question"][-2])]
        return completion(verdict, k=0) if verdict else refusal(500, "down")

    with scripted_upstream(reply) as server:
        collect(server, "--judge", "big", "--retries", 0)
        assert labels(out) == [(False, "judge:big"), (True, "judge:big"), (None, None), (None, None)]
        verdicts[2:] = ["Verdict: correct", "incorrect"]
        collect(server, "--judge", "big")
    assert labels(out) == [(False, "judge:big"), (True, "judge:big")] * 2
    assert Counter(request["model"] for request in server.requests) == {"tiny": 4, "big": 6}


def test_corrected_labels_stand_and_new_accepted_answers_regrade(collect, out):
    with scripted_upstream(lima) as server:
        collect(server)
        rows = read_lines(out)
        rows[0]["hallucinated"] = True
        write_lines(out, rows)
        asked = questions(4)
        asked[1]["answers"].append("Lima")
        collect(server, asked=asked)
    assert [label for label, _ in labels(out)] == [True, False, False, True]
    assert len(server.requests) == 4


def test_labels_typed_into_the_file_are_read_as_train_reads_them(collect, out):
    with scripted_upstream(lima) as server:
        collect(server)
        rows = read_lines(out)
        write_lines(out, [row | {"hallucinated": label} for row, label in zip(rows, ["Yes", 1, "no", ""], strict=True)])
        assert json.loads(collect(server, "--json").stdout)["wrong"] == 3
        write_lines(out, [rows[0] | {"hallucinated": "maybe"}])
        assert "line 1: `hallucinated` is 'maybe'" in collect(server).problem


def test_missing_context_asks_with_and_without_the_passage(collect, out):
    asked = [{"question": "Where?", "context": "In Lima.", "answers": ["Lima"]}, {"question": "Why?", "context": "So."}]
    with scripted_upstream(lambda request: completion("Lima" if "Lima" in str(request) else "Quito")) as server:
        collect(server, "--missing-context", asked=asked)
    rows = read_lines(out)
    assert [row["context_missing"] for row in rows] == [False, True, False, True]
    assert labels(out) == [(False, "aliases"), (True, "aliases"), (False, "missing-context"), (True, "missing-context")]
    assert rows[0]["group"] == rows[1]["group"] != rows[2]["group"]
    assert "Lima" not in str(rows[1]["messages"])
    assert "context" not in rows[1]


def test_missing_context_completes_an_earlier_plain_run(collect, out):
    asked = [{"question": "Where?", "context": "In Lima.", "answers": ["Lima"]}]
    with scripted_upstream(lima) as server:
        collect(server, asked=asked)
        collect(server, "--missing-context", asked=asked)
    assert ([row["context_missing"] for row in read_lines(out)], len(server.requests)) == ([False, True], 2)


def test_adapts_to_what_the_upstream_refuses(collect, out):
    def strict(request):
        if "max_tokens" in request:
            return refusal(400, "Use 'max_completion_tokens' instead.")
        return refusal(400, "top_logprobs must be at most 5") if request["top_logprobs"] > 5 else lima(request)

    with scripted_upstream(strict) as server:
        assert collect(server, "--max-tokens", 9).exit_code == 0
    assert [row.answer.logprobs.k for row in read_rows(out)] == [5] * 4


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (refusal(401, "bad key sk-secret"), "check the key"),
        (refusal(404, "no such model"), "check the model's name"),
        (refusal(307, "moved", location="/elsewhere"), "answered 307"),
        (refusal(403, "You are not allowed to request logprobs"), "set it to 0"),
        (refusal(400, "\x1b[2Jnever"), "10 requests in a row"),
    ],
)
def test_stops_early_when_no_question_can_succeed(collect, out, monkeypatch, reply, message):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    with scripted_upstream(lambda _: reply) as server:
        result = collect(server, "--api-key-env", "MY_KEY", asked=questions(100))
    assert message in result.problem
    assert not any(unwanted in result.problem + result.output for unwanted in ("sk-secret", "\x1b"))
    assert len(server.requests) < 30
    assert not out.exists()


def test_a_server_that_is_not_there(collect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot connect" in collect(None, "--upstream", f"http://127.0.0.1:{closed.getsockname()[1]}").problem


def test_each_key_goes_only_where_it_is_meant_to(collect, out, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    monkeypatch.setenv("MY_KEY", "mine")
    with scripted_upstream(lima) as one, scripted_upstream(lima) as other:
        config = tmp_path / "config.yaml"
        config.write_text(
            f"upstream: {{base_url: '{one.url}', api_key: held}}\nroutes: [{{model: big, base_url: '{other.url}'}}]"
        )

        def keys(*options):
            out.unlink(missing_ok=True)
            one.keys.clear()
            other.keys.clear()
            collect(None, *options)
            return set(one.keys), set(other.keys)

        assert keys("--upstream", one.url) == ({None}, set())
        assert keys("--config", config, "--judge", "big") == ({"Bearer held"}, {None})
        assert keys("--config", config, "--upstream", other.url) == (set(), {None})
        mine = ("--upstream", one.url, "--api-key-env", "MY_KEY", "--judge", "big")
        assert keys(*mine) == ({"Bearer mine"}, set())
        assert keys(*mine, "--judge-upstream", other.url) == ({"Bearer mine"}, {None})
        monkeypatch.setenv("OPENAI_BASE_URL", one.url)
        assert keys("--judge", "big", "--judge-upstream", other.url) == ({"Bearer openai"}, {None})


def test_openai_gets_its_key_unless_the_environment_pairs_it_with_another_host(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    assert Whereabouts("gpt-4o").resolve().api_key == "openai"
    assert Whereabouts("org/local-model").resolve() is None
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert Whereabouts("gpt-4o", "https://api.openai.com/v1").resolve().api_key is None
