"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The YAML config. Without one, the defaults apply.")
]
UpstreamUrl = Annotated[
    str | None, typer.Option("--upstream", metavar="URL", help="Replaces the config's upstream, and drops its key.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
