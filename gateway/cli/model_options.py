"""Options that say where a model is, and how many of its logprobs to read."""

from typing import Annotated

import typer

ModelServer = Annotated[
    str | None, typer.Option("--upstream", metavar="URL", help="An OpenAI-compatible base URL, or `embedded`.")
]
ApiKeyEnv = Annotated[
    str | None, typer.Option("--api-key-env", metavar="NAME", help="The variable that holds the upstream's key.")
]
JudgeUpstream = Annotated[
    str | None, typer.Option("--judge-upstream", metavar="URL", help="The judge's base URL, if not the upstream's.")
]
JudgeApiKeyEnv = Annotated[
    str | None, typer.Option("--judge-api-key-env", metavar="NAME", help="The variable that holds the judge's key.")
]
OnlyModel = Annotated[str | None, typer.Option("--model", metavar="M", help="Use only this model's rows.")]
Ranks = Annotated[
    int | None, typer.Option("--top-logprobs", metavar="K", min=1, help="Your gateway's `top_logprobs`. Default: 5.")
]
Device = Annotated[str, typer.Option(metavar="NAME", help="For the embedded model: auto, cpu, cuda or mps.")]
