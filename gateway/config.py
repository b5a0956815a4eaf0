"""The config file's keys and defaults."""

import ipaddress
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field

from detectors.row_scores import DEFAULT_RANKS
from gateway.audit.config import AuditConfig
from gateway.probe.config import ProbeConfig
from gateway.section import Section

Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(gt=0)]
Name = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]+\Z")]
HeaderValue = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]*\Z")]
Key = Annotated[str, Meta(pattern=r"^[!-~]+\Z")]

SCORES = ("epr", "entropy", "perplexity")


class Upstream(Section, frozen=True):
    base_url: str = "https://api.openai.com/v1"
    api_key: Key | None = None
    api_version: str | None = None
    headers: dict[Key, HeaderValue] = {}
    ca_file: str | None = None
    connect_timeout: Positive = 10
    timeout: Positive = 600
    """The longest silence, before the reply or within it."""

    def __post_init__(self) -> None:
        url = urlsplit(self.base_url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("`base_url` must be an http(s) URL, such as https://api.openai.com/v1")
        if url.username or url.password:
            raise ValueError("`base_url` must not hold credentials; put them in `api_key` or `headers`")

    def __repr__(self) -> str:
        return f"Upstream({urlsplit(self.base_url).hostname})"

    @property
    def holds_key(self) -> bool:
        secret = ("auth", "key", "token", "secret", "cookie")
        named = [*self.headers, urlsplit(self.base_url).query]
        return bool(self.api_key) or any(word in name.lower() for name in named for word in secret)


class Route(Upstream, frozen=True, kw_only=True):
    base_url: str
    model: str


class Auth(Section, frozen=True):
    client_keys: dict[Name, Key] = {}
    admin_keys: dict[Name, Key] = {}
    allowed_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        keys = [*self.client_keys.values(), *self.admin_keys.values()]
        if len(set(keys)) < len(keys):
            raise ValueError("two names share one key; give each client and admin its own")

    def __repr__(self) -> str:
        return f"Auth(clients={list(self.client_keys)}, admins={list(self.admin_keys)})"


class DetectorEntry(Section, frozen=True):
    path: str
    name: Name | None = None
    model: str | None = None
    """By default, the model that the detector was fitted for, or any model if it reads no logprobs."""
    client: str = "*"


class Rule(Section, frozen=True):
    score: str
    above: float
    action: Literal["allow", "flag", "block", "escalate"]
    name: Name | None = None
    model: str = "*"
    client: str = "*"
    detector: str | None = None
    escalate_to: str | None = None
    message: str = "This answer was withheld because it may not be reliable."
    reply: Literal["content_filter", "error"] = "content_filter"
    release: Literal["whole", "sentences"] = "whole"
    tool_calls: Literal["pass", "judge"] = "pass"

    def __post_init__(self) -> None:
        if self.score not in (*SCORES, "risk"):
            raise ValueError(f"`score` must be risk, {', '.join(SCORES)}; name a detector with `detector`")
        if self.above != self.above or (self.score == "risk" and not 0 <= self.above <= 1):
            raise ValueError("`above` must be a number, and for `risk` a probability from 0 to 1")
        if self.detector and self.score != "risk":
            raise ValueError("`detector` goes with `score: risk`; remove one of them")
        if (self.action == "escalate") != bool(self.escalate_to):
            raise ValueError("`action: escalate` and `escalate_to: MODEL` go together; set both or neither")
        if self.release == "sentences" and self.action != "block":
            raise ValueError("`release: sentences` goes with `action: block`; remove it")

    @property
    def withholds(self) -> bool:
        return self.action in ("block", "escalate")


class Policy(Section, frozen=True):
    mode: Literal["enforce", "shadow"] = "enforce"
    on_unscored: Literal["block", "allow"] = "block"
    rules: tuple[Rule, ...] = ()
    pass_routes: tuple[Annotated[str, Meta(pattern=r"^[A-Z*]+ /\S*\Z")], ...] = ()
    """More routes, as `METHOD /v1/path*`, to pass through where a rule can block."""
    keep_alive_after: Positive = 10


class Limits(Section, frozen=True):
    request_bytes: Count = 64 << 20
    request_values: Count = 2_000_000
    event_bytes: Count = 128 << 20
    """One stream event or plain reply from the upstream, after decompression."""
    stream_bytes: Count = 1 << 30
    held_bytes: Count = 64 << 20
    requests: Count = 4096
    """In flight at once, for each worker."""
    client_timeout: Positive = 60
    """How long a client may take over its request body, or leave its reply unread."""


class Config(Section, frozen=True):
    listen: str = "127.0.0.1:8080"
    upstream: Upstream = field(default_factory=Upstream)
    routes: tuple[Route, ...] = ()
    top_logprobs: Annotated[int, Meta(ge=1, le=40)] = DEFAULT_RANKS
    auth: Auth = field(default_factory=Auth)
    detectors: tuple[DetectorEntry, ...] = ()
    probe: ProbeConfig = field(default_factory=ProbeConfig)
    policy: Policy = field(default_factory=Policy)
    audit: AuditConfig = field(default_factory=AuditConfig)
    limits: Limits = field(default_factory=Limits)
    drain_timeout: Positive = 60

    def __post_init__(self) -> None:
        host, _, port = self.listen.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise ValueError("`listen` must be HOST:PORT, such as 127.0.0.1:8080")

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])

    @property
    def holds_key(self) -> bool:
        return any(upstream.holds_key for upstream in (self.upstream, *self.routes))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
