"""A bad config stops the start with the file, the key and the fix."""

import subprocess
import sys
from pathlib import Path

import pytest

from detectors.errors import InputError
from gateway.config_file import load_config
from gateway.setup import Setup

DETECTOR = 'detectors: [{name: d, model: "small*", path: "builtin:smollm2-360m"}]\n'


def rule(fields):
    return f"policy: {{rules: [{{{fields}}}]}}"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("upstrem: {}", "unknown key `upstrem`; did you mean `upstream`?"),
        ("audit: {store_txt: all}", "`audit`: unknown key `store_txt`; did you mean `store_text`?"),
        ("- a list", "Expected `object`"),
        ("listen: [", "line 1"),
        ("listen: 8080", "`listen`"),
        ("policy: {}\npolicy: {}", "line 2: `policy` is set twice"),
        ("upstream: {api_key: '${QUALM_NOT_SET}'}", "`upstream.api_key` reads ${QUALM_NOT_SET}, which is not set"),
        ("upstream: {api_key: ${KEY}}", "in quotes"),
        ("upstream: {base_url: localhost:8000}", "http(s) URL"),
        ("upstream: {ca_file: none.pem}", "none.pem"),
        ("top_logprobs: 0", "`top_logprobs`"),
        ("auth: {client_keys: {a: k, b: k}}", "share one key"),
        ("auth: {client_keys: {a: }}", "`auth.client_keys"),
        ("auth: {client_keys: {model: }}", "`auth.client_keys"),
        ("listen: 0.0.0.0:80\nupstream: {api_key: k}", "Add `auth.client_keys`"),
        ("listen: 0.0.0.0:80\nroutes: [{model: m, base_url: 'http://h', headers: {X-Api-Key: k}}]", "auth.client_keys"),
        ("detectors: [{path: nowhere}]", "`detectors[0].path`"),
        (rule("score: vibes, above: 1, action: block"), "`score` must be"),
        (rule("score: entropy, above: .nan, action: block"), "`above`"),
        (rule("score: entropy, above: 1, action: drop"), "`policy.rules[0].action`"),
        (rule("score: entropy, above: 1, action: escalate"), "escalate_to"),
        (rule("score: entropy, above: 1, action: block, client: bott"), "no client is called `bott`"),
        (rule("score: risk, above: 0.5, action: block"), "no detector serves"),
        (DETECTOR + rule("score: risk, above: 40, action: block"), "from 0 to 1"),
        (DETECTOR + rule("score: risk, above: 0.5, action: block, model: 'big*'"), "no detector serves"),
        (DETECTOR + rule("score: risk, above: 0.5, action: block, detector: d@000000"), "but the config loads d@"),
    ],
)
def test_each_mistake_is_named(tmp_path, text, named):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError) as caught:
        Setup(load_config(tmp_path / "c.yaml"))
    assert named in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("KEY", "12345")
    monkeypatch.setenv("K", "7")
    text = "upstream:\r\n  api_key: ${KEY}\r\ntop_logprobs: ${K}\r\nauth:\r\npolicy:\r\n  rules:\r\n"
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    config = load_config(tmp_path / "c.yaml")
    assert (config.upstream.api_key, config.top_logprobs, config.policy.rules) == ("12345", 7, ())
    assert "12345" not in repr(config)
    assert load_config(tmp_path / "c.yaml", upstream="http://localhost:1/v1").upstream.api_key is None


def test_the_shipped_config_works_as_it_is():
    config = load_config(Path(__file__).parents[2] / "config.yaml")
    assert (Setup(config).rules, config.host) == ([], "127.0.0.1")


def test_the_command_names_the_file_without_a_traceback_or_the_line(tmp_path):
    (tmp_path / "c.yaml").write_text("upstream:\n  api_key: sk-secret: x\n")
    command = [sys.executable, "-m", "gateway", "serve", "--config", "c.yaml"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, "qualm: c.yaml, line 2: mapping values are not allowed here\n")
