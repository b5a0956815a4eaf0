from typing import Annotated

import typer

from detectors.errors import InputError
from gateway.cli.model_options import ApiKeyEnv, Device


def command(
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="A server that you run, in place of the embedded model.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="M", help="The server's model, or a Hugging Face model to embed.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="Default: 8080, or a free one if that is taken.")
    ] = None,
    api_key_env: ApiKeyEnv = None,
    device: Device = "auto",
) -> None:
    """Show a sure and a made-up answer from a small local model."""
    from gateway.chat import EMBEDDED, Whereabouts
    from gateway.demo import run_demo
    from gateway.embedded import DEFAULT_MODEL
    from gateway.logs import configure_logging
    from gateway.server import run

    if upstream not in (None, EMBEDDED) and not model:
        raise InputError("--upstream needs --model, with the name that the server knows the model by")
    configure_logging()
    try:
        run(run_demo(Whereabouts(model or DEFAULT_MODEL, upstream or EMBEDDED, None, api_key_env), port, device))
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
