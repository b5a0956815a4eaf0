"""Says what the gateway will do with a model: from the config, and from one tiny request."""

import json
from dataclasses import dataclass, field

from multidict import CIMultiDict

from gateway.config import Rule
from gateway.errors import ApiError
from gateway.proxy.apis.chat import ChatCall
from gateway.proxy.attempt import Attempt
from gateway.proxy.events import Event
from gateway.proxy.paths import parse_target
from gateway.proxy.upstream import Upstreams, read_all
from gateway.setup import Plan, Setup, matches, overlap
from gateway.state import Gateway

_QUESTION = "Name any fruit, in one short sentence."
_NO_SCORE = {
    "no_logprobs": "gives no logprobs",
    "degenerate_logprobs": "gives logprobs that are all exactly certain, as with speculative decoding",
    "misaligned_logprobs": "gives logprobs whose tokens do not spell its answer",
    "malformed_logprobs": "gives logprobs in a shape that the gateway cannot read",
    "no_text": "wrote no answer within the test's few tokens, as a reasoning model may",
}


@dataclass
class Report:
    model: str | None = None
    failed: bool = False
    top_logprobs: int | None = None
    """The K that the upstream gave, or None without usable logprobs."""
    findings: list[str] = field(default_factory=list)
    policy: list[str] = field(default_factory=list)


async def check(setup: Setup, model: str | None, key: str | None) -> Report:
    report = Report(model, policy=[line for rule in setup.rules for line in _describe_rule(setup, rule)])
    gateway = Gateway(setup)
    gateway.upstreams = Upstreams()
    headers = CIMultiDict({"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}))
    try:
        report.model = model or await _only_model(gateway, headers.copy())
        if report.model:
            await _try_model(gateway, report, report.model, headers)
        else:
            report.findings.append("No model was tried: the upstream does not list exactly one. Name it with --model.")
    except ApiError as error:
        report.failed = True
        report.findings.append(str(error))
    finally:
        await gateway.upstreams.close()
    return report


async def _only_model(gateway: Gateway, headers: CIMultiDict[str]) -> str | None:
    endpoint, target = gateway.setup.endpoint(""), parse_target("/v1/models")
    headers = endpoint.headers(headers, target, with_client_key=True)
    response = await gateway.upstreams.send(endpoint, "GET", endpoint.url(target, ""), headers, None, decompress=True)
    try:
        (listed,) = Event(b"", await read_all(response, 1 << 24)).edit()["data"]
        return str(listed["id"])
    except (ValueError, LookupError, TypeError):
        return None


async def _try_model(gateway: Gateway, report: Report, model: str, headers: CIMultiDict[str]) -> None:
    setup = gateway.setup
    client = next(iter(setup.config.auth.client_keys), "anonymous")
    endpoint, target = setup.endpoint(model), parse_target("/v1/chat/completions")
    headers = endpoint.headers(headers, target, with_client_key=True)
    # OpenAI's reasoning models refuse the older name for the limit, and many other servers know only that one.
    for limit in ("max_tokens", "max_completion_tokens"):
        body = {"model": model, "messages": [{"role": "user", "content": _QUESTION}], limit: 16}
        attempt = Attempt(gateway, setup, ChatCall(json.dumps(body).encode(), target), client, detail=False)
        status = (await attempt.ask(headers, "")).status
        await attempt.read_body()
        if b"max_completion_tokens" not in attempt.body:
            break
    if not attempt.reading.complete:
        hint = " Set `api_key` in the config, or pass --api-key." if status in (401, 403) else ""
        said = "" if status == 401 else f" {attempt.body[:300].decode(errors='replace')!r}"  # a 401 may quote the key
        raise ApiError(502, "no_answer", f"{endpoint.host} gave no answer for {model}: status {status}{said}.{hint}")
    answer = next(iter(attempt.reading.drafts.values())).answer()
    if answer.logprobs is None:
        problem = _NO_SCORE.get(answer.reason or "", answer.reason) if attempt.reading.altered else "refuses logprobs"
        report.findings.append(f"{model} {problem}.")
    else:
        report.top_logprobs = k = answer.logprobs.k
        fewer = f" The gateway wants {attempt.plan.k}, and will make do." if k < attempt.plan.k else ""
        report.findings.append(f"{model} gives logprobs, with {k} alternatives a token (K={k}).{fewer}")
    report.findings += _consequences(setup, attempt.plan, report.top_logprobs)


def _consequences(setup: Setup, plan: Plan, k: int | None) -> list[str]:
    if k is None:
        lines = ["Its answers get no entropy scores. Only a detector that uses the local reader can score them."]
    else:
        lines = ["Its answers get epr, entropy and perplexity." if k else "Its answers get perplexity alone."]
    working = [each for each in plan.detectors if each.detector.top_logprobs <= (k or 0)]
    for each in plan.detectors:
        lacking = f"needs K={each.detector.top_logprobs}, so it will seldom or never give a risk"
        lines.append(f"Detector {each.name}@{each.detector.version} {'will run' if each in working else lacking}.")
    if not plan.detectors:
        lines.append("No detector serves it, so `risk` is null. `qualm collect` and `qualm train` make one.")
    for rule in plan.guards:
        if rule.score == "risk":
            named = [each for each in plan.detectors if not rule.detector or each.answers_to(rule.detector)]
            scored = bool(named) and named[0] in working
        else:
            scored = k is not None and (k > 0 or rule.score == "perplexity")
        if not scored:
            lines.append(f"Rule {rule.name} has no {rule.score} to judge for it, so {_without_score(setup)}.")
    return lines


def _describe_rule(setup: Setup, rule: Rule) -> list[str]:
    scope = f"for model {rule.model} and client {rule.client}"
    lines = [f"Rule {rule.name}, {scope}: {rule.action} when {rule.score} > {rule.above}."]
    if not setup.enforcing:
        return [*lines, "  Shadow mode: this is recorded, and nothing is changed or held."]
    if rule.withholds:
        until = "each sentence has passed" if rule.release == "sentences" else "the verdict"
        lines.append(f"  Their streams are held until {until}, and unscored routes are closed to the client.")
    earlier = setup.rules[: setup.rules.index(rule)]
    for other in earlier:
        covers = matches(rule.model, other.model) and matches(rule.client, other.client)
        if covers and (other.score, other.detector) == (rule.score, rule.detector) and other.above <= rule.above:
            lines.append(f"  It never fires on a score: {other.name} comes first with a lower threshold. Swap them.")
    if rule.withholds and rule.score == "risk":
        serving = [each for each in setup.detectors if not rule.detector or each.answers_to(rule.detector)]
        patterns = [pattern for each in serving if matches(rule.client, each.client) for pattern in each.models]
        if not any(matches(rule.model, pattern) for pattern in patterns):
            known = (
                " or ".join(dict.fromkeys(each for each in patterns if overlap(each, rule.model))) or "its detector's"
            )
            lines.append(f"  Only {known} has a risk. For any other model that it matches, {_without_score(setup)}.")
            if rule.escalate_to and matches(rule.escalate_to, rule.model):
                lines.append(f"  That includes escalations to {rule.escalate_to}, unless it is listed: narrow `model`.")
    return lines


def _without_score(setup: Setup) -> str:
    blocks = setup.config.policy.on_unscored == "block"
    return "answers are always blocked" if blocks else "answers pass unjudged"
