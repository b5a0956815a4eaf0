"""What a logprob detector needs of an answer, without its text: logprobs and a few flags a token."""

import struct
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from detectors.answer import Answer
from detectors.errors import InputError
from detectors.flags import SENTENCE_START, token_flags
from detectors.logprobs import FLOOR, UNLISTED, Logprobs

__all__ = ["answer_from_evidence", "evidence_to_json", "pack_evidence", "token_flags"]

VERSION = 1
_HEADER = struct.Struct("<BxHI")
"""Version, ranks, tokens. Then float32 chosen logprobs, float32 ranks, and one byte of flags a token."""
_FLOAT = np.dtype("<f4")


class _Evidence(msgspec.Struct):
    logprobs: list[float]
    top_logprobs: list[list[float]]
    flags: list[int]


def pack_evidence(answer: Answer) -> bytes:
    """Empty for an answer without logprobs."""
    logprobs = answer.logprobs
    if logprobs is None:
        return b""
    header = _HEADER.pack(VERSION, logprobs.k, len(logprobs))
    chosen, top = logprobs.chosen.astype(_FLOAT), logprobs.top.astype(_FLOAT)
    return b"".join((header, chosen.tobytes(), top.tobytes(), token_flags(answer).tobytes()))


def evidence_to_json(packed: bytes) -> dict[str, Any]:
    """The `evidence` of an exported row."""
    version, k, count = _HEADER.unpack_from(packed)
    _check_version(version)
    floats = np.frombuffer(packed, _FLOAT, count * (k + 1), _HEADER.size)
    # Going through the shortest spelling of each float32 gives back what the provider wrote, without noise digits.
    numbers = floats.astype(str).astype(np.float64)
    return {
        "version": version,
        "logprobs": numbers[:count].tolist(),
        "top_logprobs": numbers[count:].reshape(count, k).tolist(),
        "flags": list(packed[_HEADER.size + 4 * len(floats) :]),
    }


def answer_from_evidence(evidence: Mapping[str, Any]) -> Answer:
    """An answer without text that logprob detectors score as they did the original."""
    _check_version(evidence.get("version") if isinstance(evidence, Mapping) else None)
    try:
        read = msgspec.convert(evidence, _Evidence)
        chosen = np.array(read.logprobs, np.float64)
        top = np.array(read.top_logprobs, np.float64)
        flags = np.array(read.flags, np.uint8)
    except (ValueError, OverflowError) as error:
        raise InputError(f"`evidence` is damaged ({error}); export the row again") from error
    if not (0 < len(chosen) == len(top) == len(flags)):
        raise InputError("`evidence` must list logprobs, top_logprobs and flags for the same tokens; export it again")
    if not (chosen.min() > FLOOR and chosen.max() < 0.1 and top.max(initial=0) < 0.1):
        raise InputError("`evidence` holds numbers that are not logprobs; export the row again")
    flags[0] |= SENTENCE_START
    top = np.sort(np.maximum(top, UNLISTED))[:, ::-1].copy()
    return Answer("", logprobs=Logprobs(chosen, top), flags=flags)


def _check_version(version: object) -> None:
    if type(version) is not int or version < 1:
        raise InputError("`evidence` must be an object with a `version`; use rows from `qualm audit export`")
    if version > VERSION:
        raise InputError(f"`evidence` has version {version}, and this Qualm reads {VERSION}; upgrade Qualm")
