"""Shell completion: the script that turns it on, and the names that it offers."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from opcheck.support.errors import UsageError

# For each shell: where the script goes, and the line in its start-up file that loads it.
_SHELLS = {
    "bash": (".bash_completions/opcheck.sh", "source ~/.bash_completions/opcheck.sh"),
    "zsh": (".zfunc/_opcheck", "fpath+=~/.zfunc; autoload -Uz compinit; compinit"),
    "fish": (".config/fish/completions/opcheck.fish", ""),
}


def set_up(context: click.Context, option: click.Parameter, asked: bool) -> None:
    """Prints or installs the script for the user's shell, as the option says."""
    if not asked or context.resilient_parsing:
        return
    from click.shell_completion import get_completion_class

    shell = Path(os.environ.get("SHELL", "")).name
    if shell not in _SHELLS or not (completer := get_completion_class(shell)):
        raise UsageError(f"completion needs SHELL to name one of {', '.join(_SHELLS)}, and it is {shell!r}.")
    script = completer(context.command, {}, "opcheck", "_OPCHECK_COMPLETE").source()
    print(_install(shell, script) if option.name == "install_completion" else script)
    context.exit()


def _install(shell: str, script: str) -> str:
    from opcheck.support.files import write_text

    place, line = _SHELLS[shell]
    write_text(path := Path.home() / place, script)
    start_up = Path.home() / f".{shell}rc"
    if line and not (start_up.exists() and line.encode() in start_up.read_bytes()):
        with start_up.open("a") as file:
            file.write(f"\n{line}\n")
    return f"Wrote {path}. Completion works in each new {shell}."


def among(names: Callable[[], Iterable[str]]) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Completes the last name in a list."""

    def complete(_context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
        earlier, comma, last = typed.rpartition(",")
        return [earlier + comma + name for name in names() if name.startswith(last)]

    return complete
