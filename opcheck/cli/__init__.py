"""The command line: options in, exit code out. Each command imports what is heavy inside its function."""

import sys
from importlib import import_module

import typer

from opcheck.errors import UsageError

# Each is a module of this package with a function named `command`.
COMMANDS = ("run", "list", "show", "report", "diff", "merge", "export", "model", "bench", "cache")


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Find out which ONNX operators, opsets and dtypes a runtime gets right.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"token_normalize_func": lambda word: word.replace("_", "-")},  # either spelling
    )
    for name in COMMANDS:
        try:
            app.command(name)(import_module(f"opcheck.cli.{name}").command)
        except ModuleNotFoundError as error:
            if error.name != f"opcheck.cli.{name}":
                raise
    app.callback()(_apply_config)
    return app


def _apply_config(context: typer.Context) -> None:
    from opcheck.config import defaults_for

    if command := context.invoked_subcommand:
        context.default_map = {command: defaults_for(command)}


def main() -> None:
    # A name or a message must not end a command on a terminal that cannot spell it.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        build_app()(prog_name="opcheck")
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
