import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from detectors.errors import InputError
from gateway.cli.model_options import ApiKeyEnv, Device, JudgeApiKeyEnv, JudgeUpstream, ModelServer
from gateway.cli.options import AsJson, ConfigFile
from gateway.terminal import tell

if TYPE_CHECKING:
    from gateway.collect.collector import Summary

_OWN_FIELDS = {"model", "messages", "stream", "n", "logprobs", "top_logprobs"}


def command(
    questions: Annotated[
        Path, typer.Argument(metavar="QUESTIONS", help="JSON Lines or CSV: question, answers, context.")
    ],
    model: Annotated[str, typer.Option("--model", metavar="M", help="The model to ask.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The answer rows. If it exists, the run resumes.")],
    upstream: ModelServer = None,
    config: ConfigFile = None,
    api_key_env: ApiKeyEnv = None,
    judge: Annotated[str | None, typer.Option(metavar="MODEL", help="Grade with this model, not by alias.")] = None,
    judge_upstream: JudgeUpstream = None,
    judge_api_key_env: JudgeApiKeyEnv = None,
    missing_context: Annotated[
        bool, typer.Option("--missing-context", help="Ask each question with and without its passage.")
    ] = False,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt; use your app's own.")] = None,
    temperature: Annotated[float, typer.Option(min=0, max=2, help="Use your app's own.")] = 1.0,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest answer.")] = None,
    top_logprobs: Annotated[int, typer.Option(min=0, max=40, help="Ranks to record; 0 for text alone.")] = 15,
    extra_body: Annotated[str, typer.Option(metavar="JSON", help="More fields for each request.")] = "{}",
    limit: Annotated[int | None, typer.Option(min=1, help="Ask only the first so many questions.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=1024, help="Requests at once.")] = 8,
    retries: Annotated[int, typer.Option(min=0, max=100, help="For each request.")] = 5,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Ask a model your questions, and grade its answers."""
    import asyncio

    import msgspec

    from gateway.chat import Whereabouts
    from gateway.collect.collector import Job, collect
    from gateway.collect.questions import read_questions

    asked = read_questions(questions, system, missing_context)[: limit and limit * (1 + missing_context)]
    if ungraded := sum(not (each.answers or missing_context or (judge and each.context)) for each in asked):
        tell(f"{ungraded} of {len(asked)} questions have no `answers`, so their rows will have no label.")
    place = Whereabouts(model, upstream, config, api_key_env)
    judging = place.of_judge(judge, judge_upstream, judge_api_key_env)
    sampling = {"temperature": temperature, **({"max_tokens": max_tokens} if max_tokens else {}), **_fields(extra_body)}
    try:
        summary = asyncio.run(
            collect(Job(asked, out, place, judging, sampling, top_logprobs, concurrency, retries, device))
        )
    except KeyboardInterrupt:
        tell("Interrupted. The answers so far are kept; the same command goes on from here.")
        raise typer.Exit(130) from None
    print(msgspec.json.encode(summary).decode() if as_json else _describe(summary))
    if summary.failed:
        raise InputError(f"{summary.failed} questions got no answer; run the same command to ask them again")


def _fields(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or _OWN_FIELDS & fields.keys():
        raise InputError(
            f'--extra-body must be a JSON object such as {{"top_p": 0.9}}, without {", ".join(sorted(_OWN_FIELDS))}'
        )
    return fields


def _describe(summary: "Summary") -> str:
    right = summary.rows - summary.wrong - summary.unlabelled
    lines = [
        f"{summary.out}: {summary.rows} answers ({summary.asked} new): "
        f"{right} right, {summary.wrong} wrong, {summary.unlabelled} without a label."
    ]
    if summary.without_logprobs:
        lines.append(f"{summary.without_logprobs} of the new answers have no usable logprobs.")
    if right and summary.wrong:
        lines.append(f"Next: qualm train {shlex.quote(summary.out)} --out detector")
    elif right or summary.wrong:
        lines.append(f"A detector needs right and wrong answers; add {'harder' if right else 'easier'} questions.")
    return "\n".join(lines)
