from typing import Literal

from gateway.section import Section


class AuditConfig(Section, frozen=True):
    url: str = "sqlite:///qualm.db"
    store_text: Literal["none", "withheld", "all"] = "none"
    retention_days: float | None = None
    max_evidence: str | int = "1GB"
    chain_key: str | None = None
