"""Run by check-install: an installed copy must be whole, and must score an answer without the probe's packages."""

import asyncio
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from tests.support.gateway import gateway_process, write_config
from tests.support.upstream import mock_upstream

DETECTOR = {"path": "builtin:smollm2-360m", "model": "*"}


async def serve():
    async with (
        mock_upstream() as upstream,
        gateway_process(write_config(Path.cwd(), upstream.url, detectors=[DETECTOR])) as gateway,
    ):
        for stream in (False, True):
            reply = await gateway.ask(stream=stream)
            assert (reply.text(), reply.note["status"]) == ("Paris is the capital.", "scored")
            assert 0 < reply.note["risk"] < 1
        assert b"<html" in (await gateway.request("GET", "/console")).raw
    print("Scored:", reply.note)


installed = Path(sysconfig.get_path("purelib"))
missing = [name for name in Path(sys.argv[1]).read_text().splitlines() if not (installed / name).is_file()]
assert not missing, f"the distribution lacks {missing}"
assert not find_spec("torch"), "the core must install without torch"
asyncio.run(serve())
