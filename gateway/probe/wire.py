"""What a gateway and a probe process say to each other."""

import json

import msgspec

from detectors.probe.prompt import Case

JUDGE, PREFETCH, READY = "/probe/1/judge", "/probe/1/prefetch", "/probe/1/detectors"


class Unscored(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason


class Ask(msgspec.Struct):
    versions: list[str]
    """Of the detectors that are asked."""
    case: Case

    def encode(self) -> bytes:
        # msgspec refuses half of a surrogate pair, which clients do send.
        return json.dumps({"versions": self.versions, "case": self.case}).encode()

    @classmethod
    def decode(cls, body: bytes) -> "Ask":
        return msgspec.convert(json.loads(body), cls)
