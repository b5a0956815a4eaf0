"""A config made ready to serve: its detectors loaded, its rules checked, and a plan for each model and client."""

import hashlib
import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from detectors.detector import Detector
from detectors.errors import InputError
from detectors.folder import load_detector
from detectors.rows import model_alias
from gateway.auth import Keys
from gateway.config import Config, DetectorEntry, Rule
from gateway.config_file import check_exposure
from gateway.proxy.endpoint import Endpoint
from gateway.proxy.paths import Target

HARMLESS_ROUTES = (
    "GET /v1/models",
    "GET /v1/models/*",
    "POST /v1/embeddings",
    "POST /v1/moderations",
    "POST /v1/rerank",
    "POST /v1/responses/input_tokens",
    "OPTIONS /*",
)
"""Routes that neither generate an answer nor return a stored one."""


class Mounted(NamedTuple):
    name: str
    models: tuple[str, ...]
    client: str
    detector: Detector

    def answers_to(self, pin: str) -> bool:
        return pin in (self.name, f"{self.name}@{self.detector.version}")


class Plan(NamedTuple):
    """What the config says about one model and client."""

    endpoint: Endpoint
    k: int
    detectors: list[Mounted]
    readers: list[Detector]
    rules: list[Rule]
    guards: list[Rule]
    """The rules that can withhold an answer now."""


class Setup:
    def __init__(self, config: Config) -> None:
        check_exposure(config)
        self.config = config
        self.keys = Keys(config)
        self._default_endpoint = Endpoint(config.upstream)
        self._routes = [(route.model, Endpoint(route)) for route in config.routes]
        self.detectors = [_mount(index, entry) for index, entry in enumerate(config.detectors)]
        self.rules = [replace(rule, name=rule.name or f"rule-{n}") for n, rule in enumerate(config.policy.rules, 1)]
        self.policy_version = hashlib.sha256(msgspec.json.encode(config.policy)).hexdigest()[:8]
        self.enforcing = config.policy.mode == "enforce"
        self.plan = lru_cache(maxsize=1024)(self._plan)
        self._check_detectors()
        for index, rule in enumerate(self.rules):
            self._check_rule(f"policy.rules[{index}]", rule)

    @property
    def readers(self) -> list[Detector]:
        return [each.detector for each in self.detectors if each.detector.reader]

    def endpoint(self, model: str) -> Endpoint:
        return next((each for pattern, each in self._routes if matches(model, pattern)), self._default_endpoint)

    def may_pass(self, method: str, target: Target, client: str) -> bool:
        """Whether an unscored route is open to this client."""
        guarded = self.enforcing and any(rule.withholds and matches(client, rule.client) for rule in self.rules)
        listed = (*HARMLESS_ROUTES, *self.config.policy.pass_routes)
        return not guarded or any(matches(f"{method} {target.route}", pattern) for pattern in listed)

    def _plan(self, model: str, client: str) -> Plan:
        detectors = [
            each
            for each in self.detectors
            if matches(client, each.client) and any(matches(model, pattern) for pattern in each.models)
        ]
        rules = [
            # Another version under the same name must not stand in for the pinned one: no risk has an empty name.
            replace(rule, detector="@")
            if rule.detector and not any(d.answers_to(rule.detector) for d in detectors)
            else rule
            for rule in self.rules
            if matches(model, rule.model) and matches(client, rule.client)
        ]
        return Plan(
            self.endpoint(model),
            max([self.config.top_logprobs, *(each.detector.top_logprobs for each in detectors)]),
            detectors,
            [each.detector for each in detectors if each.detector.reader],
            rules,
            [rule for rule in rules if rule.withholds and self.enforcing],
        )

    def _check_detectors(self) -> None:
        for index, one in enumerate(self.detectors):
            self._check_client(f"detectors[{index}]", one.client)
            for other in self.detectors[:index]:
                if one.name == other.name and any(_serves(other, model, one.client) for model in one.models):
                    raise InputError(f"`detectors[{index}]`: another detector is called `{one.name}`; set `name`")

    def _check_rule(self, key: str, rule: Rule) -> None:
        self._check_client(key, rule.client)
        if rule.score != "risk":
            return
        serving = [each for each in self.detectors if _serves(each, rule.model, rule.client)]
        if not serving:
            raise InputError(
                f"`{key}`: no detector serves model `{rule.model}` and client `{rule.client}`, so there is no `risk` "
                "to judge. Add one under `detectors`, or use `score: entropy`"
            )
        if rule.detector and not any(each.answers_to(rule.detector) for each in serving):
            loaded = ", ".join(f"{each.name}@{each.detector.version}" for each in serving)
            raise InputError(
                f"`{key}.detector` is {rule.detector}, but the config loads {loaded}. A threshold holds for one "
                "version: run `qualm threshold` on this one and paste its rule"
            )

    def _check_client(self, key: str, pattern: str) -> None:
        """A misspelt name would switch a rule off without a word."""
        auth = self.config.auth
        names = [*auth.client_keys, *auth.admin_keys, *(() if auth.client_keys else ("anonymous", "key:*"))]
        if not any(overlap(pattern, name) for name in names):
            raise InputError(f"`{key}.client`: no client is called `{pattern}`; use a name from `auth.client_keys`")


def matches(name: str, pattern: str) -> bool:
    """Many upstreams ignore letter case in model names, so a client must not escape a rule by it."""
    return fnmatchcase(name.strip().lower(), pattern.lower())


def overlap(one: str, other: str) -> bool:
    """Whether some name could match both patterns. In doubt, yes."""
    ones, others = (re.split(r"[*?]|\[.*\]", pattern.lower()) for pattern in (one, other))
    if len(ones) == 1 or len(others) == 1:
        return matches(one, other) or matches(other, one)
    starts, ends = sorted((ones[0], others[0]), key=len), sorted((ones[-1], others[-1]), key=len)
    return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])


def _serves(mounted: Mounted, model: str, client: str) -> bool:
    return overlap(mounted.client, client) and any(overlap(pattern, model) for pattern in mounted.models)


def _mount(index: int, entry: DetectorEntry) -> Mounted:
    try:
        detector = load_detector(entry.path)
    except InputError as error:
        raise InputError(f"`detectors[{index}].path`: {error}") from None
    models: tuple[str, ...]
    if entry.model or not detector.top_logprobs:
        models = (entry.model or "*",)
    elif detector.model:
        models = (detector.model, model_alias(detector.model))
    else:
        raise InputError(f"`detectors[{index}]`: its rows named no model, so set `model` to the one that it serves")
    return Mounted(entry.name or detector.method, models, entry.client, detector)
