"""The declarations of valid inputs, one module for each family of operators, all imported on first use."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from opcheck.runner.suites.matrix.registry import DECLARED, Declaration
from opcheck.spec.plugin_loader import load_plugins


@cache
def declarations() -> dict[tuple[str, str], Declaration]:
    """Every declaration, the plugins' too, by domain and operator name."""
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    load_plugins()
    return DECLARED
