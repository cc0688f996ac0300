"""Which declaration describes which operator."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache

from opcheck.runner.suites.matrix import families
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.spec.plugin_loader import load_plugins

Declaration = Callable[[Draft], None]

_DECLARED: dict[tuple[str, str], Declaration] = {}


def declare(*ops: str, domain: str = "") -> Callable[[Declaration], Declaration]:
    """Register a function that describes the valid inputs of these operators, in all their versions."""

    def register(declaration: Declaration) -> Declaration:
        for op in ops:
            if (domain, op) in _DECLARED:
                raise ValueError(f"{op} already has a declaration, in {_DECLARED[domain, op].__module__}")
            _DECLARED[domain, op] = declaration
        return declaration

    return register


@cache
def declarations() -> dict[tuple[str, str], Declaration]:
    """Every declaration, by domain and operator name."""
    for module in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{module.name}")
    load_plugins()
    return _DECLARED
