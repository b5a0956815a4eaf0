from urllib.parse import urlsplit

from detectors.probe.prompt import CONTEXT_ROLES
from gateway.section import Section

ROLES = (*CONTEXT_ROLES, "assistant")


class ProbeConfig(Section, frozen=True):
    device: str = "auto"
    timeout: float = 5
    max_queue: int = 64
    context_roles: tuple[str, ...] = CONTEXT_ROLES
    url: str | None = None
    api_key: str | None = None

    def __post_init__(self) -> None:
        if not self.timeout > 0 or self.max_queue < 1:
            raise ValueError("`timeout` and `max_queue` must be above 0")
        if not self.context_roles or not set(self.context_roles) <= set(ROLES):
            raise ValueError(f"`context_roles` must list one or more of {', '.join(ROLES)}")
        if self.url is not None:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
                raise ValueError("`url` must look like http://probe:8090; a key goes in `api_key`")
