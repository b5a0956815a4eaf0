"""The configs that ship with the image and the manifests agree with the gateway and with each other."""

from pathlib import Path

import pytest
import yaml

from gateway.audit.database import Database
from gateway.config_file import check_exposure, load_config

DEPLOY = Path(__file__).parents[2] / "deploy"


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    for name in read("compose/compose.yaml")["services"]["gateway-1"]["environment"]:
        monkeypatch.setenv(name, "https://llm.example/v1" if name == "QUALM_UPSTREAM" else name.lower())
    monkeypatch.setenv("QUALM_AUDIT_URL", "postgresql://qualm:password@database/qualm")


@pytest.mark.parametrize("folder", [".", "compose", "kubernetes"])
def test_each_config_may_listen_on_every_interface_and_replicas_share_a_log(folder):
    config = load_config(DEPLOY / folder / "config.yaml", host="0.0.0.0")
    check_exposure(config)
    assert Database(config.audit).path == (Path("/data/qualm.db") if folder == "." else None)


def test_no_orchestrator_kills_a_gateway_that_is_still_draining():
    config = load_config(DEPLOY / "kubernetes/config.yaml")
    needed = config.drain_timeout + config.audit.commit_timeout
    pod = read("kubernetes/deployment.yaml")["spec"]["template"]["spec"]
    pause = int(pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + needed
    assert int(read("compose/compose.yaml")["services"]["gateway-1"]["stop_grace_period"].rstrip("s")) > needed
