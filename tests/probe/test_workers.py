"""`qualm serve --workers 2` with a reader."""

import asyncio
import json
import shutil
import signal

import psutil
import pytest

from detectors.training import Options, train
from tests.probe.samples import labelled_rows, save_reader
from tests.support.gateway import eventually, gateway_process, write_config
from tests.support.replies import sure

BAD = labelled_rows(2, seed=2)[1].answer


def with_torch(processes):
    return [each for each in processes if any("libtorch" in part.path for part in each.memory_maps())]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_workers_share_one_probe_which_is_reloaded_replaced_and_never_left_behind(
    upstream, tmp_path, probe_folder, tiny_reader
):
    upstream.say(sure(BAD.text))
    train(labelled_rows(60), tmp_path / "next", Options("pooled-probe", 0, reader=tiny_reader, classifier="logistic"))
    config = write_config(tmp_path, upstream.url, detectors=[{"path": str(probe_folder)}])
    async with gateway_process(config, "--workers", "2") as gateway:

        async def risks():
            return (await gateway.ask(messages=BAD.messages)).note["risks"]

        def logged(event):
            return sum(json.loads(line)["event"] == event for line in gateway.logs)

        await eventually(lambda: logged("listening") == 2)
        assert (await risks())["probe"] > 0.5
        supervisor = psutil.Process(gateway.process.pid)
        (probe,) = with_torch([supervisor, *supervisor.children()])

        write_config(tmp_path, upstream.url, detectors=[{"path": "next"}])
        supervisor.send_signal(signal.SIGHUP)
        await eventually(lambda: logged("reloaded the config") == 2)
        assert list(await risks()) == ["pooled-probe"]

        config.write_text("detectors: [")
        probe.kill()
        assert list(await eventually(risks, 60)) == ["pooled-probe"]

        family = supervisor.children()
        supervisor.kill()
        await eventually(lambda: all(map(has_ended, family)))


async def test_a_reader_that_cannot_load_stops_the_start(upstream, tmp_path, tiny_reader):
    reader = shutil.copytree(tiny_reader, tmp_path / "reader")
    train(labelled_rows(60), tmp_path / "probe", Options("probe", 0, reader=str(reader)))
    save_reader(reader, seed=1)
    config = write_config(tmp_path, upstream.url, detectors=[{"path": "probe"}])
    with pytest.raises(RuntimeError, match=r"(?s)fitted with another reader.*the probe could not start") as stopped:
        async with asyncio.timeout(60), gateway_process(config, "--workers", "2"):
            pass
    assert str(stopped.value).count("another reader") == 1
