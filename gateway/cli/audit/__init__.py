"""`qualm audit`. Each command imports the log's code itself, so that other commands start quickly."""

import typer

from gateway.cli.audit import checking, labelling, reading, removing

command = typer.Typer(help="Read, label, export, verify and prune the audit log.", no_args_is_help=True)
command.command("list")(reading.list_records)
command.command()(reading.show)
command.command()(reading.export)
command.command()(labelling.sample)
command.command()(labelling.label)
command.command()(checking.verify)
command.command("heads")(checking.print_heads)
command.command()(removing.prune)
command.command()(removing.erase)
