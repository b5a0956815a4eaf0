"""Times as people type them and as the log prints them."""

import re
import time
from datetime import UTC, datetime

from detectors.errors import InputError

_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) *([smhdwSHDW])")  # not M, which people write for months
_EPOCH = re.compile(r"\d{9,10}(?:\.\d+)?")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_moment(text: str) -> float:
    """Epoch seconds, from an age such as `36h`, from ISO 8601 (in UTC unless it names a zone), or as they are."""
    text = text.strip()
    if age := _AGE.fullmatch(text):
        return time.time() - float(age[1]) * _SECONDS[age[2].lower()]
    if _EPOCH.fullmatch(text):
        return float(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{text!r} is no time; write an age such as 30d, 12h or 15m, or a date such as 2026-03-01T14:00Z"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def parse_cutoff(text: str) -> float:
    """As `parse_moment`, where mistaking `6m` for six months would delete them."""
    if (age := _AGE.fullmatch(text.strip())) and age[2] == "m":
        raise InputError(f"{text!r} could mean minutes or months; write days, hours or seconds, such as 180d")
    return parse_moment(text)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
