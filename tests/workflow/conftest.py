import pytest

from detectors.rows import read_rows
from detectors.training import Options, train
from tests.workflow.support import labelled_rows, write_lines


@pytest.fixture(autouse=True)
def no_ambient_keys(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A detector folder fitted on `labelled_rows(150)`."""
    folder = tmp_path_factory.mktemp("trained")
    rows = list(read_rows(write_lines(folder / "rows.jsonl", labelled_rows(150))))
    train(rows, folder / "detector", Options(method="wepr", set_aside=0))
    return folder / "detector"
