import pytest

from detectors.training import Options, train
from tests.probe.samples import labelled_rows, save_reader


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setenv("QUALM_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture(scope="session")
def tiny_reader(tmp_path_factory):
    return str(save_reader(tmp_path_factory.mktemp("reader")))


@pytest.fixture(scope="session")
def probe_folder(tiny_reader, tmp_path_factory, cache_folder):
    folder = tmp_path_factory.mktemp("trained") / "probe"
    train(labelled_rows(60), folder, Options("probe", set_aside=0, reader=tiny_reader))
    return folder
