import re
from typing import Annotated, Literal

from msgspec import Meta

from gateway.section import Section

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)

ChainKey = Annotated[str, Meta(min_length=1)]


class AuditConfig(Section, frozen=True):
    enabled: bool = True
    url: str = "sqlite:///qualm.db"
    store_text: Literal["none", "withheld", "all"] = "none"
    retention_days: Annotated[float, Meta(gt=0)] | None = None
    max_evidence: str | int = "1GB"
    chain_key: ChainKey | None = None
    former_chain_keys: tuple[ChainKey, ...] = ()
    """For checking what was written before the key changed."""
    on_failure: Literal["refuse", "serve"] = "refuse"
    commit_timeout: Annotated[float, Meta(gt=0, le=3600)] = 5

    def __post_init__(self) -> None:
        if not _SIZE.fullmatch(str(self.max_evidence)):
            raise ValueError("`max_evidence` must be a size, such as 500MB, 2GiB or 0")

    def __repr__(self) -> str:
        return f"AuditConfig({self.url.partition(':')[0]}, store_text={self.store_text})"

    @property
    def max_evidence_bytes(self) -> int:
        size = _SIZE.fullmatch(str(self.max_evidence))
        assert size
        unit: int = (1024 if size[3] else 1000) ** " kmgt".index((size[2] or " ").lower())
        return int(float(size[1]) * unit)
