import dataclasses
import json
from typing import Annotated

import typer

from gateway.cli.options import AsJson, ConfigFile, UpstreamUrl


def command(
    config: ConfigFile = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="The model to try, if there are several.")] = None,
    upstream: UpstreamUrl = None,
    api_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", envvar="QUALM_API_KEY", help="Stands for a client's key, if the config has none."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Validate the config, and say what the upstream supports."""
    import asyncio
    import os

    from gateway.check import check
    from gateway.config_file import load_config, naming_file
    from gateway.setup import Setup

    loaded = load_config(config, upstream=upstream)
    with naming_file(config):
        setup = Setup(loaded)
    if setup.endpoint(model or "").host == "api.openai.com":
        api_key = api_key or os.environ.get("OPENAI_API_KEY")
    report = asyncio.run(check(setup, model, api_key))
    if as_json:
        print(json.dumps(dataclasses.asdict(report)))
    else:
        print("The config is valid.", *report.findings, *report.policy, sep="\n")
    if report.failed:
        raise typer.Exit(1)
