"""The command line: options in, exit code out. Each command imports what is heavy inside its function."""

import sys
from importlib import import_module

import typer

from opcheck.errors import UsageError

# Each is a module of this package with a function named `command`.
COMMANDS = ("run", "list", "show", "report", "diff", "merge", "export", "model", "bench", "cache")
_USING_CACHE = ("run", "list", "show", "report", "export", "model", "bench")


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Find out which ONNX operators, opsets and dtypes a runtime gets right.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"token_normalize_func": lambda word: word.replace("_", "-")},  # either spelling
    )
    for name in COMMANDS:
        app.command(name)(import_module(f"opcheck.cli.{name}").command)
    app.callback()(_before_command)
    return app


def _before_command(context: typer.Context) -> None:
    from opcheck.cache import using_cache
    from opcheck.config import defaults_for

    if command := context.invoked_subcommand:
        context.default_map = {command: defaults_for(command)}
    if command in _USING_CACHE:
        context.with_resource(using_cache())


def main() -> None:
    # A name or a message must not end a command on a terminal that cannot spell it.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        build_app()(prog_name="opcheck")
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
