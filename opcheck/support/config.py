"""Defaults for the commands, from opcheck.toml or from `[tool.opcheck]` in pyproject.toml."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from opcheck.support.errors import UsageError
from opcheck.support.settings_file import parse_toml, read_text, with_known_keys

_SELECTING = ("run", "list", "export")


@dataclass(frozen=True)
class _Setting:
    parameter: str  # of the commands' functions
    kind: Literal["text", "texts", "a whole number", "a number", "true or false"]
    commands: tuple[str, ...]


_SETTINGS = {
    "backend": _Setting("backend", "texts", ("run", "show", "model")),
    "suite": _Setting("suite", "text", (*_SELECTING, "show")),
    "seed": _Setting("seed", "a whole number", (*_SELECTING, "show")),
    "ops": _Setting("ops", "texts", _SELECTING),
    "ops_file": _Setting("ops_file", "text", _SELECTING),
    "k": _Setting("patterns", "texts", _SELECTING),
    "opset": _Setting("opset", "text", _SELECTING),
    "dtype": _Setting("dtypes", "texts", _SELECTING),
    "float_as_half": _Setting("half", "true or false", ("run", "export")),
    "float_as_bfloat16": _Setting("bfloat16", "true or false", ("run", "export")),
    "float_as_double": _Setting("double", "true or false", ("run", "export")),
    "input_as_constant": _Setting("constant", "true or false", ("run", "export")),
    "all_variants": _Setting("all_variants", "true or false", ("run", "export")),
    "jobs": _Setting("jobs", "a whole number", ("run", "model")),
    "timeout": _Setting("timeout", "a number", ("run", "show", "model")),
    "expect": _Setting("expect", "text", ("run", "merge")),
    "junit": _Setting("junit", "text", ("run", "merge")),
    "build": _Setting("build", "text", ("diff",)),
    "plugins": _Setting("plugins", "texts", ()),
}


def defaults_for(command: str, folder: Path = Path()) -> dict[str, Any]:
    """The configured defaults of a command's parameters."""
    if not any(command in setting.commands for setting in _SETTINGS.values()):
        return {}
    values, _ = _read_settings(folder)
    return {_SETTINGS[key].parameter: v for key, v in values.items() if command in _SETTINGS[key].commands}


def configured_plugins(folder: Path) -> tuple[list[str], str]:
    """The plugins that the config lists, and where it does."""
    values, where = _read_settings(folder)
    return values.get("plugins", []), where


def _read_settings(folder: Path) -> tuple[dict[str, Any], str]:
    table, where = _read_table(folder)
    spelled = with_known_keys(table, _SETTINGS, where)
    return {key: _checked(key, value, where) for key, value in spelled.items()}, where


def _read_table(folder: Path) -> tuple[dict[str, Any], str]:
    """opcheck.toml comes first. Its keys may stand at the top, or in the same table as in pyproject.toml."""
    own, shared = folder / "opcheck.toml", folder / "pyproject.toml"
    if own.exists():
        document = parse_toml(read_text(own), own)
        table = _own_table(document, own)
        if table is not None and len(document) > 1:
            raise UsageError(
                f"{own} has keys both inside and outside [tool.opcheck]. Keep them in one place."
            )
        return document if table is None else table, str(own)
    if shared.is_file() and "opcheck" in (text := read_text(shared)).lower():
        return _own_table(parse_toml(text, shared), shared) or {}, f"{shared}, [tool.opcheck]"
    return {}, ""


def _own_table(document: dict[str, Any], path: Path) -> dict[str, Any] | None:
    table: Any = document
    for name in ("tool", "opcheck"):
        table = next((value for key, value in table.items() if key.lower() == name), None)
        if table is None:
            return None
        if not isinstance(table, dict):
            raise UsageError(f"{path}: write the settings under [tool.opcheck], in single brackets.")
    return table


def _checked(key: str, value: Any, where: str) -> Any:
    match _SETTINGS[key].kind, value:
        case "true or false", bool():
            return value
        case _, bool():
            pass
        case ("text", str()) | ("a whole number", int()) | ("a number", int() | float()):
            return value
        case "text", int() if key == "opset":
            return str(value)
        case "texts", str():
            return [value]
        case "texts", list() if all(isinstance(item, str) for item in value):
            return value
    wanted = {"text": "text in quotes", "texts": "text in quotes, or a list of such"}
    kind = _SETTINGS[key].kind
    raise UsageError(f"{where}: {key} is {value!r}, and must be {wanted.get(kind, kind)}.")
