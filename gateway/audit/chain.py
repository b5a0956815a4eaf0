"""The hashes that bind each record and event to the one before it."""

from collections.abc import Sequence
from hashlib import blake2b, sha256
from typing import Any

import msgspec

from gateway.audit.config import AuditConfig

START = bytes(32)
"""What a chain's first link follows."""

_pack = msgspec.msgpack.Encoder().encode


class Chain:
    def __init__(self, key: str | None) -> None:
        self._blank = blake2b(digest_size=32, key=digest(key.encode(errors="surrogatepass")) if key else b"")
        self.key_id = self.link(START, 0, ()).hex()[:12] if key else ""

    def link(self, previous: bytes, number: int, values: Sequence[Any]) -> bytes:
        """The hash of a row, from its key and every column after `hash`."""
        state = self._blank.copy()
        state.update(_pack((previous, number, values)))
        return state.digest()


def known_chains(config: AuditConfig) -> dict[str, Chain]:
    """A chain for no key and for each configured one, by key id."""
    return {chain.key_id: chain for chain in map(Chain, (None, config.chain_key, *config.former_chain_keys))}


def digest(data: bytes) -> bytes:
    return sha256(data).digest()
