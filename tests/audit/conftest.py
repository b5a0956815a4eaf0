import pytest
import yaml
from msgspec.structs import asdict
from typer.testing import CliRunner

from gateway.audit.config import AuditConfig
from gateway.cli.audit import command
from tests.audit.postgres import cluster, find_binaries


@pytest.fixture(scope="session")
def postgres():
    if not find_binaries():
        pytest.skip("PostgreSQL's initdb is not installed")
    with cluster() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/audit.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def config(url):
    """On each database, with text and a key."""
    return AuditConfig(url=url, store_text="all", chain_key="a secret")


@pytest.fixture
def sqlite(tmp_path):
    return AuditConfig(url=f"sqlite:///{tmp_path}/audit.db", store_text="all")


@pytest.fixture
def audit(tmp_path):
    """`audit(config, *arguments)` runs `qualm audit`."""

    def run(config, *arguments):
        path = tmp_path / "command.yaml"
        path.write_text(yaml.safe_dump({"audit": asdict(config)}))
        return CliRunner().invoke(command, [*map(str, arguments), "--config", str(path)], catch_exceptions=False)

    return run
