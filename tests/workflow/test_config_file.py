import pytest

from detectors.errors import InputError
from gateway.config_file import load_config


def load(tmp_path, text):
    (tmp_path / "config.yaml").write_bytes(text.encode())
    return load_config(tmp_path / "config.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("policy:\n\tmode: shadow\n", "line 2: .*spaces, not tabs"),
        ("```yaml\ntop_logprobs: 5\n```\n", "line 1: .*Markdown fence"),
        ("top_logprobs:\xa05\npolicy:\n  mode: shadow\n", "no-break spaces"),
        ("routes: &all [*all]\n", "an anchor holds itself"),
    ],
)
def test_a_pasted_config_gets_a_message_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("name", ["2024-07-18", "2024-13-45"])
def test_a_name_that_looks_like_a_date_stays_text(tmp_path, name):
    assert load(tmp_path, f"detectors: [{{name: {name}, path: x}}]").detectors[0].name == name
