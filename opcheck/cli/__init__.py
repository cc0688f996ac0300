"""The command line: options in, exit code out. Each command imports what is heavy inside its function."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from opcheck import __version__
from opcheck.cli import completion
from opcheck.cli.streams import prepare_streams
from opcheck.support.errors import UsageError

# Each is a module of this package with a `command`, and is loaded when it is called.
COMMANDS = ("run", "list", "show", "report", "diff", "merge", "export", "model", "fuzz", "bench", "cache")
INTERRUPTED = 130
_USING_CACHE = ("run", "list", "show", "report", "export", "model", "fuzz", "bench")
_WITHOUT_ARGUMENTS = ("run", "list", "fuzz", "bench")
_SETTINGS = {
    "help_option_names": ["--help", "-h"],
    "max_content_width": 110,
    "token_normalize_func": lambda word: word.replace("_", "-"),  # either spelling
}
_COMPLETION: dict[str, Any] = {"is_flag": True, "expose_value": False, "callback": completion.set_up}


class _App(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"opcheck.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """With each summary whole, where click would cut it at the line's end."""
        helps = {name: import_module(f"opcheck.cli.{name}").command.help for name in COMMANDS}
        with formatter.section("Commands"):
            formatter.write_dl([(name, text.partition("\n")[0]) for name, text in helps.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit 1, which says that a case failed
            ctx.exit(INTERRUPTED)


@click.group(cls=_App, commands=dict.fromkeys(COMMANDS), context_settings=_SETTINGS)
@click.version_option(__version__, message="opcheck %(version)s", help="Print the version.")
@click.option("--install-completion", help="Install completion for your shell.", **_COMPLETION)
@click.option("--show-completion", help="Print the script that it would install.", **_COMPLETION)
@click.pass_context
def app(context: click.Context) -> None:
    """Find out which ONNX operators, opsets and dtypes a runtime gets right."""
    from opcheck.cli.defaults import defaults_for
    from opcheck.support.cache import using_cache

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
        app(_with_lists_joined(sys.argv[1:]), prog_name="opcheck")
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
