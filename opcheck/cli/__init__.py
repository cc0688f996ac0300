"""The command line: options in, exit code out. Each command imports what is heavy inside its function."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from opcheck import __version__
from opcheck.cli.streams import prepare_streams
from opcheck.support.errors import UsageError

# Each is a module of this package with a function named `command`.
COMMANDS = ("run", "list", "show", "report", "diff", "merge", "export", "model", "bench", "cache")
_USING_CACHE = ("run", "list", "show", "report", "export", "model", "bench")
_WITHOUT_ARGUMENTS = ("run", "list", "bench")


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Find out which ONNX operators, opsets and dtypes a runtime gets right.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={
            "help_option_names": ["--help", "-h"],
            "token_normalize_func": lambda word: word.replace("_", "-"),  # either spelling
        },
    )
    for name in COMMANDS:
        app.command(name)(import_module(f"opcheck.cli.{name}").command)
    app.callback()(_before_command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"opcheck {__version__}")
        raise typer.Exit


def _before_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    from opcheck.support.cache import using_cache
    from opcheck.support.config import defaults_for

    if command := context.invoked_subcommand:
        context.default_map = {command: defaults_for(command)}
    if command in _USING_CACHE:
        context.with_resource(using_cache())


def _with_lists_joined(words: list[str]) -> list[str]:
    """The shell splits `--ops Abs, Neg` in two. Where a command takes no argument, both are the list."""
    joined = words[:1]
    for word in words[1:]:
        at_comma = joined[-1].endswith(",") or word.startswith(",")
        if at_comma and not word.startswith("-") and words[0] in _WITHOUT_ARGUMENTS and len(joined) > 1:
            joined[-1] += word
        else:
            joined.append(word)
    return joined


def _treat_sigterm_as_ctrl_c() -> None:
    """So that a cancelled CI job, too, keeps its results and removes its temporary files."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def main() -> None:
    prepare_streams()
    _treat_sigterm_as_ctrl_c()
    gc.set_threshold(20_000)  # imports and results are many objects that all live to the end
    atexit.register(gc.freeze)
    try:
        build_app()(_with_lists_joined(sys.argv[1:]), prog_name="opcheck")
    except UsageError as error:
        _exit_with(str(error))
    except OSError as error:
        _exit_with(
            f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
        )
    except MemoryError:
        _exit_with("out of memory. Select fewer cases, or split the run with --shard.")


def _exit_with(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:
        sys.stdout = None  # or Python would try again as it exits, and change the exit code
    sys.exit(2)
