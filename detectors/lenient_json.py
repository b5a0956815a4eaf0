"""Lets msgspec read what other JSON writers emit and it rejects: halves of surrogate pairs, NaN and -Infinity."""

import json
import math
import re

_SHIFT = 0x100000  # a half is carried as one private-use code point, so offsets stay right
# In UTF-8, where a search skips along far faster than in text.
_HALF = re.compile(rb"\xed[\xa0-\xbf].")
_STAND_IN = re.compile(rb"\xf4\x8d[\xa0-\xbf].")


def mend(data: bytes) -> bytes:
    """The same document in strict JSON. Raises ValueError if it is not JSON at all."""
    try:
        document = json.loads(data.decode("utf-8-sig", "replace"), parse_constant=_finite, parse_float=_finite)
        strict = json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if _STAND_IN.search(strict):
        raise ValueError("private-use characters from U+10D800 to U+10DFFF can be read only in strict JSON")
    return _HALF.sub(lambda half: chr(ord(half[0].decode(errors="surrogatepass")) + _SHIFT).encode(), strict)


def restore(data: bytes) -> bytes:
    """Puts back the halves that `mend` took out."""
    return _STAND_IN.sub(lambda stand_in: b"\\u%04x" % (ord(stand_in[0].decode()) - _SHIFT), data)


def _finite(number: str) -> float | None:
    return value if math.isfinite(value := float(number)) else None
