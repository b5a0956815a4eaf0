import gc
from typing import Annotated

import typer

from gateway.cli.options import ConfigFile, UpstreamUrl


def command(
    config: ConfigFile = None,
    upstream: UpstreamUrl = None,
    host: Annotated[str | None, typer.Option(metavar="H", help="Overrides the host in `listen`.")] = None,
    port: Annotated[int | None, typer.Option(metavar="N", min=0, max=65535, help="Overrides the port.")] = None,
    workers: Annotated[int, typer.Option(metavar="N", min=1, help="Processes to run; at most one for each core.")] = 1,
) -> None:
    """Run the gateway."""
    gc.disable()  # imports make no garbage, and looking for it would take a tenth of the start
    from gateway.config_file import Reloader, naming_file
    from gateway.listening import listen
    from gateway.logs import configure_logging
    from gateway.setup import Setup

    configure_logging()
    source = Reloader(config, upstream=upstream, host=host, port=port)
    with naming_file(config):
        setup = Setup(source.first)
    sock = listen(source.first)
    if workers > 1:
        from gateway.workers import Supervisor

        gc.enable()
        Supervisor(source.load, config, sock).run(workers)
    else:
        from gateway import server

        gc.freeze()
        gc.enable()
        server.run(server.serve(setup, sock, lambda: Setup(source.load())))
