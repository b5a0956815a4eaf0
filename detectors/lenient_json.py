"""Lets msgspec read what other JSON writers emit and it rejects: halves of surrogate pairs, NaN and -Infinity."""

import json
import math
import re

_SHIFT = 0x100000  # a half is carried as one private-use code point, so offsets stay right
_HALF = re.compile("[\ud800-\udfff]")
_STAND_IN = re.compile("[\U0010d800-\U0010dfff]")


def mend(data: bytes) -> bytes:
    """The same document in strict JSON. Raises ValueError if it is not JSON at all."""
    try:
        text = data.decode("utf-8-sig", "replace")
        return strict_json(json.loads(text, parse_constant=_finite, parse_float=_finite))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def strict_json(document: object) -> bytes:
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    return _HALF.sub(lambda half: chr(ord(half[0]) + _SHIFT), text).encode()


def restore(data: bytes) -> bytes:
    """Puts back the halves that `mend` took out."""
    return _STAND_IN.sub(lambda stand_in: f"\\u{ord(stand_in[0]) - _SHIFT:04x}", data.decode()).encode()


def _finite(number: str) -> float | None:
    return value if math.isfinite(value := float(number)) else None
