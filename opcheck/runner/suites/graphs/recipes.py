"""Every recipe of the suite, in the parts in which it is generated."""

from collections import defaultdict
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from opcheck.runner.suites.graphs import chains, idioms
from opcheck.runner.suites.graphs.registry import RECIPES, Recipe
from opcheck.runner.suites.matrix.families import declarations


@cache
def named_recipes() -> dict[str, Recipe]:
    """The idioms and structures, the plugins' too."""
    for module in iter_modules(idioms.__path__):
        import_module(f"{idioms.__name__}.{module.name}")
    for name in ("structure", "bodies"):
        import_module(f"{__package__}.{name}")
    declarations()
    return RECIPES


@cache
def parts() -> dict[tuple[str, str], list[Recipe]]:
    """By the domain of a plugin, or "", and a name."""
    found = defaultdict(list)
    for each in chains.chains():
        found[each.domain, f"chain_{each.name.partition('_')[0]}"].append(each)
    for name, each in sorted(named_recipes().items()):
        found[each.domain, f"{each.family}_{name}"].append(each)
    return dict(found)
