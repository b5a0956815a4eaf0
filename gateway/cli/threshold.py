"""`qualm threshold`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from detectors.errors import InputError
from gateway.cli.model_options import OnlyModel, Ranks
from gateway.cli.options import AsJson
from gateway.terminal import printable

if TYPE_CHECKING:
    from detectors.threshold_choice import Choice


def command(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Answer rows. Default: the groups that `train` set aside.")
    ] = None,
    detector: Annotated[str | None, typer.Option(metavar="DIR", help="The detector whose `risk` to cut.")] = None,
    max_error: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Certify that at most this share of served answers is wrong.")
    ] = None,
    block_share: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Block this share of answers. Needs no labels.")
    ] = None,
    score: Annotated[
        str | None, typer.Option(help="risk, entropy, epr or perplexity. Default: risk with --detector, else entropy.")
    ] = None,
    confidence: Annotated[float, typer.Option(help="How sure the certificate is.")] = 0.9,
    name: Annotated[str | None, typer.Option(help="The detector's name in your config. Default: its method.")] = None,
    model: OnlyModel = None,
    top_logprobs: Ranks = None,
    any_model: Annotated[
        bool, typer.Option("--any-model", help="Accept rows of several models, or of another than the detector's.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Choose a threshold, and print the rule for the config. Exits with 1 if it cannot certify one."""
    import msgspec

    from detectors.folder import load_detector
    from detectors.probe.cache import caching
    from detectors.row_scores import ranks_for
    from detectors.rows import from_model, read_rows
    from detectors.threshold_choice import SCORES, Scorer, by_block_share, by_max_error

    score = (score or ("risk" if detector else "entropy")).lower()
    if score not in SCORES:
        raise InputError(f"there is no score {score!r}; use one of {', '.join(SCORES)}")
    for flag, share in (("--max-error", max_error), ("--block-share", block_share), ("--confidence", confidence)):
        if share is not None and not 1e-6 <= share < 1:
            raise InputError(f"{flag} is {share:g}; give a share between 0 and 1, such as 0.1 for 10%")
    if detector and score != "risk":
        raise InputError(f"`{score}` needs no detector; drop --detector or --score")
    if file is None and (not detector or block_share or model):
        raise InputError("give a FILE of answers; only --detector DIR --max-error SHARE works without one")
    scorer = Scorer(score, load_detector(detector) if detector else None, any_model)
    rows = from_model(read_rows(file, ranks_for([scorer.detector], top_logprobs)), model) if file else None
    with caching():
        if max_error and not block_share:
            if score == "risk" and not detector:
                raise InputError("certifying `risk` needs --detector DIR, to leave out the rows that it was fitted on")
            choice = by_max_error(rows, scorer, detector, max_error, confidence)
        elif block_share and not max_error and rows:
            choice = by_block_share(rows, scorer, block_share)
        else:
            raise InputError("give either --max-error (certified, from labels) or --block-share (uncertified)")
    if name and choice.detector:
        choice.detector = f"{name}@{choice.detector.rpartition('@')[2]}"
    rule = _rule(choice, model)
    if as_json:
        print(msgspec.json.encode(msgspec.structs.asdict(choice) | {"rule": rule}).decode())
    else:
        print(printable("\n".join(_report(choice, rule, detector))))
    if rule is None:
        raise typer.Exit(1)


def _rule(choice: "Choice", model: str | None) -> dict[str, Any] | None:
    if choice.threshold is None:
        return None
    pinned = {"detector": choice.detector} if choice.detector else {}
    name = "certified" if choice.certified else "most-uncertain"
    narrowed = {"model": model} if model else {}
    return {"name": name, **narrowed, "score": choice.score, **pinned, "above": choice.threshold, "action": "block"}


def _report(choice: "Choice", rule: dict[str, Any] | None, folder: str | None) -> list[str]:
    left_out = [f"Left out {count} rows: {reason}." for reason, count in choice.left_out.items()]
    if rule is None:
        return [*_refusal(choice), *left_out]
    cut = f"`{choice.score}` above {choice.threshold}"
    answers = "answers" if choice.certified else "scored answers"
    share = f"It serves {choice.share_served:.1%} of {answers}: {choice.served} of {choice.answers}"
    if choice.certified:
        lines = [
            f"Certified: block {cut}, and {_claim(choice)}.",
            f"{share}, of which {choice.wrong_served} were wrong.",
        ]
    else:
        lines = [f"Uncertified: blocking {cut} says nothing of how many served answers are wrong.", f"{share}."]
    lines += left_out
    if "model" not in rule and choice.detector:
        lines.append("Answers without a risk, such as other models', are blocked too; add `model` to narrow the rule.")
    elif "model" not in rule and choice.models:
        named = ", ".join(map(repr, list(choice.models)[:5]))
        lines.append(
            f"This is for the answers of {named}. Each model has its own scale: use --model if you serve several."
        )
    return [*lines, "", "For your config:", "", *_needs(choice, folder), "policy:", "  rules:", f"    - {_flow(rule)}"]


def _needs(choice: "Choice", folder: str | None) -> list[str]:
    """What the config must say for the gateway to give the score that was read."""
    if folder and choice.detector:
        path = folder if folder.startswith("builtin:") else str(Path(folder).expanduser().absolute())
        name = choice.detector.rpartition("@")[0]
        return ["detectors:", f"  - {{name: {_quoted(name)}, path: {_quoted(path)}}}"]
    return [f"top_logprobs: {choice.top_logprobs}"] if choice.top_logprobs else []


def _refusal(choice: "Choice") -> list[str]:
    from detectors.thresholds import MORE_LABELS

    lines = [f"Cannot certify from {choice.answers} labelled answers that, {_claim(choice)}."]
    if choice.is_guess:
        lines.append(f"It needs at least {choice.more_labels} more labels, and usually several hundred.")
    elif choice.more_labels:
        lines.append(f"It needs about {choice.more_labels} more labels.")
    else:
        lines.append(
            f"It needs at least {choice.fewest_served} served answers without an error, but too few answers here "
            f"score low and are right, so even {MORE_LABELS[-1]:,} more labels are unlikely to help."
        )
    if choice.more_labels:
        lines.append(
            "Take new questions at random, and give the old rows and the new as one FILE, without training again. "
            "Label them all first: every try is another chance of a false certificate."
        )
    if choice.laxer_error:
        lines.append(f"The labels that you have would probably do for --max-error {choice.laxer_error}.")
    return [*lines, "For a threshold without a guarantee, use --block-share."]


def _claim(choice: "Choice") -> str:
    confidence, most = (f"{100 * (share or 0):g}%" for share in (choice.confidence, choice.max_error))
    return f"with {confidence} confidence, at most {most} of served answers are wrong"


def _flow(rule: dict[str, Any]) -> str:
    import numpy as np

    # YAML reads 1e-05 as text.
    spelt = rule | {"above": np.format_float_positional(rule["above"], trim="0")}
    spelt |= {key: _quoted(rule[key]) for key in ("model", "detector") if key in rule}
    return "{" + ", ".join(f"{key}: {value}" for key, value in spelt.items()) + "}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
