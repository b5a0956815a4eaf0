from typing import Annotated

import typer

from detectors.errors import InputError
from gateway.cli.options import ConfigFile


def command(
    config: ConfigFile = None,
    host: Annotated[str, typer.Option(metavar="H", help="Beyond loopback, `probe.api_key` must be set.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on.")] = 8090,
) -> None:
    """Hold the reader for several gateways."""
    from functools import partial

    from gateway import server
    from gateway.config import is_loopback
    from gateway.config_file import load_config
    from gateway.listening import listen
    from gateway.logs import configure_logging
    from gateway.probe.server import reader_detectors, serve

    configure_logging()
    load = partial(load_config, config, host=host, port=port)
    first = load()
    if not first.probe.api_key and not is_loopback(first.host):
        raise InputError(f"anyone who reaches {first.listen} could use the probe; set `probe.api_key` in the config")
    reader_detectors(first)
    server.run(serve(first, listen(first), load))
