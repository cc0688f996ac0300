"""The defaults that the config gives to a command. Its keys and their types are those of the options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import click

from opcheck.cli.declare import Option
from opcheck.support.config import BACKENDS, PLUGINS, read_settings, texts
from opcheck.support.errors import UsageError
from opcheck.support.settings_file import with_known_keys


def defaults_for(name: str) -> dict[str, Any]:
    root = click.get_current_context().find_root()
    app = cast(click.Group, root.command)
    own = _configured(app.get_command(root, name))
    table, where = read_settings(Path()) if own else ({}, "")
    if not table:
        return {}
    known = {key: o for each in app.commands for key, o in _configured(app.get_command(root, each)).items()}
    settings = with_known_keys(table, [*known, PLUGINS, BACKENDS], where)
    values = {key: _checked(known[key], value, where) for key, value in settings.items() if key in known}
    return {key: value for key, value in values.items() if key in own}


def _configured(command: click.Command | None) -> Mapping[str, Option]:
    params = command.params if command else ()
    return {str(param.name): param for param in params if isinstance(param, Option) and param.configured}


def _checked(option: Option, value: Any, where: str) -> Any:
    if option.multiple:
        return texts(str(option.name), value, where)
    if option.name == "opset" and type(value) is int:
        return str(value)
    kinds: dict[type, tuple[str, tuple[type, ...]]] = {
        click.types.BoolParamType: ("true or false", (bool,)),
        click.types.IntParamType: ("a whole number", (int,)),
        click.types.FloatParamType: ("a number", (int, float)),
        object: ("text in quotes", (str,)),
    }
    wanted, types = next(kind for base, kind in kinds.items() if isinstance(option.type, base))
    if type(value) not in types:
        raise UsageError(f"{where}: {option.name} is {value!r}, and must be {wanted}.")
    return value
