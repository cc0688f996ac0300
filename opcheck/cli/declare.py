"""How commands declare their options: under headings in the help, and in groups that arrive as one value."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)
FOLDER = click.Path(path_type=Path, file_okay=False)


class Option(click.Option):
    """If it is `configured`, the config's key of the same name gives its default."""

    def __init__(
        self, flags: Sequence[str], heading: str = "Options", configured: bool = False, **more: Any
    ) -> None:
        super().__init__(flags, show_default=True, **more)
        self.heading, self.configured = heading, configured


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                sections.setdefault(getattr(param, "heading", "Options"), []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def as_command(function: Callable[..., Any]) -> Command:
    return click.command(cls=Command)(function)


option = partial(click.option, cls=Option)
setting = partial(option, configured=True)
flag = partial(option, is_flag=True)


def group(name: str, build: Callable[..., Any], *options: Decorator, **shared: Any) -> Decorator:
    """Gives a command the options, and one argument `name` that `build` makes of their values.

    `shared` sets attributes of every one of the options, such as their `heading`.
    """

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def gathered(**values: Any) -> Any:
            own = {member.name: values.pop(member.name) for member in members}
            return command(**values, **{name: build(**own)})

        declared = vars(gathered).setdefault("__click_params__", [])  # where click's decorators put them
        others = len(declared)
        for add in reversed(options):
            add(gathered)
        members = declared[others:]
        for member in members:
            vars(member).update(shared)
        return gathered

    return decorate
