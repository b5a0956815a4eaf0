import json

import pytest
from typer.testing import CliRunner

from detectors.card import LOGPROB_METHODS
from detectors.training import Options, train
from gateway.cli.main import build_app
from tests.detection import made_up


@pytest.fixture(scope="session")
def training_records():
    return made_up.records(600)


@pytest.fixture(scope="session")
def folders(tmp_path_factory, training_records):
    """A detector folder for each logprob method, with 30% of the groups set aside."""
    root, rows = tmp_path_factory.mktemp("detectors"), made_up.rows(training_records)
    for method in LOGPROB_METHODS:
        train(rows, root / method, Options(method))
    return {method: root / method for method in LOGPROB_METHODS}


@pytest.fixture(scope="session")
def qualm():
    """Runs a command. Gives its standard output, parsed under --json."""
    app = build_app()

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run
