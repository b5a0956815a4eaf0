"""What the gateway reports about one choice."""

import os
import time
from typing import Any

from msgspec import Struct, field

from detectors.annotation import Uncertainty
from detectors.answer import Answer


def new_id() -> str:
    """The time in milliseconds, so that ids sort by age, and then 96 random bits."""
    return f"unc_{time.time_ns() // 1_000_000:012x}{os.urandom(12).hex()}"


class Record(Struct, kw_only=True):
    id: str
    time: float
    request_id: str = ""
    """The id of choice 0's record, shared by the records of one call. By default, this record's."""
    choice: int = 0
    attempt: int = 1
    """2 for the answer that an escalation brought."""
    client: str
    api: str
    stream: bool = False
    model: str
    """As requested."""
    upstream_model: str | None = None
    response_id: str | None = None
    item_id: str | None = None
    """Of the Responses API's message, which a later request can refer to."""
    outcome: str = "answered"
    """Or `upstream_error`, `disconnected` or `refused`."""
    http_status: int = 200
    kind: str = "text"
    """Or `tool_calls`, for an answer that holds nothing else."""
    uncertainty: Uncertainty = field(default_factory=Uncertainty)
    policy_version: str = ""
    decision: str = "allow"
    """What the rules decided. It differs from `uncertainty.action` only in shadow mode."""
    decision_rule: str | None = None
    shadow: bool = False
    withheld: bool = False
    """Whether policy kept back any of the text."""
    length: int = 0
    released: int = 0
    """With `length`, in code points of the text."""
    usage: dict[str, Any] | None = None
    upstream_seconds: float = 0.0
    overhead_seconds: float = 0.0
    first_token_seconds: float | None = None
    sampling: dict[str, Any] = {}
    answer: Answer | None = None
    """The source of the evidence, and of the text if `store_text` says so."""
