"""Reads the TOML files that people edit: the config and the expectations."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from opcheck.support.errors import UsageError, did_you_mean


def read_text(path: Path) -> str:
    """The file's text with its own line ends, less any byte order mark."""
    try:
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from error


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error


def with_known_keys(table: dict[str, Any], known: Collection[str], where: str) -> dict[str, Any]:
    """The table with its keys in lower case and with `_` for `-`. Any other key is an error."""
    spelled: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name not in known:
            hint = did_you_mean(name, known) or f" The keys are {', '.join(known)}."
            raise UsageError(f"{where}: unknown key {key!r}.{hint}")
        if name in spelled:
            raise UsageError(f"{where}: {name} is set twice. Keep one.")
        spelled[name] = value
    return spelled
