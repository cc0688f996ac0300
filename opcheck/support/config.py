"""Finds the settings, in opcheck.toml or in `[tool.opcheck]` of pyproject.toml."""

import re
from pathlib import Path
from typing import Any

from opcheck.support.errors import UsageError
from opcheck.support.settings_file import parse_toml, read_text

PLUGINS, BACKENDS = "plugins", "backends"  # every other key is the name of an option


def configured_plugins(folder: Path) -> tuple[list[str], str]:
    """The plugins that the config lists, and where it does."""
    table, where = read_settings(folder)
    listed: Any = next((value for key, value in table.items() if key.lower() == PLUGINS), [])
    return texts(PLUGINS, listed, where), where


def read_settings(folder: Path) -> tuple[dict[str, Any], str]:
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


def texts(key: str, value: Any, where: str) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{where}: {key} is {value!r}, and must be text in quotes, or a list of such.")
    return items


def words(key: str, value: Any, where: str) -> list[str]:
    """Names, in a list or with commas between them."""
    return re.findall(r"[^,\s]+", ",".join(texts(key, value, where)))


def numbers_as_text(key: str, value: Any, where: str) -> str:
    """A number, a range in quotes or a list of such, with commas between them."""
    items = value if isinstance(value, list) else [value]
    if not all(type(item) in (int, str) for item in items):
        raise UsageError(f'{where}: {key} is {value!r}, and must be a number or a range such as "7-21".')
    return ",".join(map(str, items))
