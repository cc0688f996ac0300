"""Reads `[backends.NAME]` of the config: a name for a backend, how to run it, and what it claims."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opcheck.support.config import BACKENDS, read_settings
from opcheck.support.errors import UsageError
from opcheck.support.settings_file import with_known_keys

_KEYS: tuple[str, ...] = ("run", "python", "options", "opsets", "ops", "exclude_ops", "domains", "dtypes")
_KEYS += ("computes", "refusals", "constant_shapes")
_NAME = re.compile(r"\w[\w.+-]*")


@dataclass(frozen=True)
class Profile:
    name: str
    where: str  # for messages
    run: str
    python: str | None
    options: Mapping[str, Any]
    table: Mapping[str, Any]  # as written; `claim.py` reads the rest


def read_profiles() -> dict[str, Profile]:
    """Those of the current folder, by their names in lower case."""
    settings, where = read_settings(Path())
    tables: Any = next((value for key, value in settings.items() if key.lower() == BACKENDS), {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError(
            f"{where}: write each profile as a table [backends.NAME], in single brackets. "
            "The key that chooses what to run is `backend`."
        )
    profiles: dict[str, Profile] = {}
    for name, table in tables.items():
        if name.lower() in profiles:
            raise UsageError(f"{where}: two profiles are named {name}, as letter case does not count.")
        profiles[name.lower()] = _profile(name, table, f"{where}, [backends.{name}]")
    return profiles


def _profile(name: str, table: dict[str, Any], where: str) -> Profile:
    if not _NAME.fullmatch(name):
        raise UsageError(f"{where}: a name may hold only letters, digits and `_.+-`.")
    table = with_known_keys(table, _KEYS, where)
    run, python, options = table.get("run"), table.get("python"), table.get("options", {})
    if not isinstance(run, str) or not run.strip():
        raise UsageError(f'{where} does not say what to run. Add a line such as run = "py:adapter.py".')
    if python is not None and not (isinstance(python, str) and python.strip()):
        raise UsageError(f"{where}: python is {python!r}, and must be an interpreter's path in quotes.")
    if python and python.startswith("~"):
        python = str(Path(python).expanduser())
    if not isinstance(options, dict):
        raise UsageError(f"{where}: options is {options!r}, and must be a table such as {{ level = 3 }}.")
    return Profile(name.lower(), where, run, python, options, table)
