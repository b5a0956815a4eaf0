"""What the page needs to know of the config. No key and no address."""

from typing import Any

from detectors.annotation import DOUBTFUL_ENTROPY
from detectors.fitted import DOUBTFUL_RISK, LogprobDetector
from gateway.setup import Mounted, Setup, matches


def describe_session(setup: Setup, admin: str) -> dict[str, Any]:
    config = setup.config
    return {
        "admin": admin,
        "store_text": config.audit.store_text,
        "shadow": not setup.enforcing,
        "on_unscored": config.policy.on_unscored,
        "has_client_keys": bool(config.auth.client_keys),
        "doubtful": {"risk": DOUBTFUL_RISK, "entropy": DOUBTFUL_ENTROPY},
        "policy_version": setup.policy_version,
        "rules": setup.rules,
        "detector_models": [
            {"model": model, "longest": each.detector.longest if isinstance(each.detector, LogprobDetector) else None}
            for each in setup.detectors
            for model in _named_models(each)
        ],
    }


def _named_models(mounted: Mounted) -> list[str]:
    """Names, not patterns, that the playground can ask for."""
    named, own = [each for each in mounted.models if not set("*?[") & set(each)], mounted.detector.model
    return named or ([own] if own and any(matches(own, each) for each in mounted.models) else [])
