"""What ten times the answer costs, on the paths that the replayed prose does not take.

python -m benchmarks.proxy.growth
"""

import json
import tempfile
from pathlib import Path

import uvloop

from benchmarks.proxy.contenders import running
from tests.support.gateway import client_for
from tests.support.replies import Say, sure, unsure
from tests.support.upstream import mock_upstream

SIZES = (1000, 10_000)
_RULE = {"score": "entropy", "above": 9, "action": "block"}
CONFIG = {
    "detectors": [{"path": "builtin:smollm2-360m", "model": "*"}],
    "policy": {
        "rules": [
            _RULE | {"model": "sentences", "release": "sentences"},
            _RULE | {"model": "held"},
            _RULE | {"model": "blocked", "above": 0},
            _RULE | {"model": "escalated", "above": 0, "action": "escalate", "escalate_to": "held"},
        ]
    },
    "audit": {"store_text": "all"},
}


def prose(count: int) -> list:
    return (sure("The tower was built by") + unsure(" Zorbl") + sure(" in that year. ")) * (count // 11)


def chinese(count: int) -> list:
    return [(piece, unsure("a")[0][1]) for piece in "塔是由工程师建造的。" * (count // 10)]


def invoice(count: int) -> list:
    return unsure(json.dumps({"lines": [{"item": f"part {n}", "price": n} for n in range(count // 17)]}))


CASES = {
    "prose": (prose, {}),
    "Chinese": (chinese, {}),
    "JSON": (invoice, {}),
    "inline reasoning": (lambda count: sure("<think>") + prose(count // 2) + sure("</think>") + prose(count // 2), {}),
    "token detail": (prose, {"headers": {"x-uncertainty-detail": "tokens"}}),
    "the client's own K": (prose, {"logprobs": True, "top_logprobs": 2}),
    **{name: (prose, {"model": name}) for name in ("held", "sentences", "blocked", "escalated")},
}


async def main(folder: Path) -> None:
    print("| CPU µs a token |", " | ".join(f"{way}, {size:,}" for way in ("plain", "stream") for size in SIZES), "|")
    async with mock_upstream() as upstream:
        with running("qualm-audit", folder, upstream.url.removesuffix("/v1"), 5, **CONFIG) as gateway:
            async with client_for(gateway.url) as client:

                async def cost(tokens: list, stream: bool, options: dict) -> float:
                    upstream.say(Say(tokens))
                    before = gateway.cpu_seconds()
                    assert (await client.ask(stream=stream, **options)).note["status"] == "scored"
                    return (gateway.cpu_seconds() - before) / len(tokens) * 1e6

                for name, (make, options) in CASES.items():
                    cells = [
                        min([await cost(make(size), stream, options) for _ in range(3)])
                        for stream in (False, True)
                        for size in SIZES
                    ]
                    print(f"| {name} |", " | ".join(f"{cell:.0f}" for cell in cells), "|", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch)))
