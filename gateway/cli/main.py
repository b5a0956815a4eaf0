import io
import sys
from importlib import import_module

import typer

from detectors.errors import InputError

COMMANDS = ("demo", "serve", "check", "collect", "train", "evaluate", "threshold", "score", "audit", "probe")


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Scores an LLM's answers for hallucination, and can withhold the doubtful ones.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for name in COMMANDS:
        command = import_module(f"gateway.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an answer may hold characters that the console's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()()
    except InputError as error:
        sys.exit(f"qualm: {error}")
