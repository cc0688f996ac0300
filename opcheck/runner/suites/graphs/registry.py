"""Recipes: functions that build one kind of graph, and ask the builder wherever it could be otherwise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.spec.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, DType

Family = Literal["chain", "idiom", "structure"]
Build = Callable[[Builder], Wire | Sequence[Wire]]  # gives the graph's outputs

FLOATS = (FLOAT32, FLOAT16, FLOAT64, BFLOAT16)
NUMBERS = (FLOAT32, FLOAT16, INT32, FLOAT64, INT64, UINT8, INT8, BFLOAT16)
ANY_TYPE = (*NUMBERS, BOOL)


@dataclass(frozen=True)
class Recipe:
    family: Family
    name: str
    build: Build
    dtypes: Sequence[DType] = FLOATS  # the first is the usual one
    spellings: int = 1  # how many graphs are drawn from its choices
    near_misses: float = 0  # for each of those, how many more differ from it in one thing
    since: int = 1  # the first opset that has its operators
    facts: tuple[str, ...] = ()  # for `Case.choices`, in place of its name
    domain: str = ""  # of the plugin that it comes from


RECIPES: dict[str, Recipe] = {}


def recipe(
    family: Family,
    spellings: int,
    near_misses: float = 0,
    dtypes: Sequence[DType] = FLOATS,
    since: int = 1,
) -> Callable[[Build], Build]:
    """Registers a function under its own name."""

    def add(build: Build) -> Build:
        register_recipe(Recipe(family, build.__name__, build, dtypes, spellings, near_misses, since))
        return build

    return add


def register_recipe(new: Recipe) -> None:
    if new.name in RECIPES:
        raise ValueError(f"{RECIPES[new.name].build.__module__} already has a recipe named {new.name}")
    RECIPES[new.name] = new
