"""The declarations of valid inputs, one module for each family of operators, all imported on first use."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from opcheck.runner.suites.matrix.registry import DECLARED, Declaration
from opcheck.spec.plugin_loader import load_plugins


def declarations(domains: Iterable[str] | None = None) -> dict[tuple[str, str], Declaration]:
    """Every declaration, by domain and operator name. With `domains`, other shipped plugins may be absent."""
    _load_families()
    load_plugins(domains)
    return DECLARED


def declaration_of(domain: str, op: str) -> Declaration:
    return DECLARED.get((domain, op)) or declarations([domain])[domain, op]


@cache
def _load_families() -> None:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
