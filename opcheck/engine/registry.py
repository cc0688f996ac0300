"""Which function implements each version of each operator.

A function takes the node's inputs by position: a `Tensor`, a list for a sequence, a `Map` for a map, and None
for what is absent or an empty optional. It takes attributes by keyword, with the schema's defaults filled
in, and None where there is neither a value nor a default. So a parameter that can be given either way
serves a value that moved from attribute to input. A keyword named `node` receives the `Node`.
It returns one value, or a tuple of them; outputs that the node does not name are dropped.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from onnx import GraphProto

from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import Array, DType

Value: TypeAlias = "Tensor | list[Value] | Map | None"
Function = TypeVar("Function", bound=Callable[..., Any])

# The newest opsets that the operators were written against. A later one may have changed any of them.
KNOWN_OPSETS = {"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1}


@dataclass(frozen=True)
class Map:
    """A dict, or ZipMap's list of them, as the one element of an array of objects.

    So it reaches host steps as their operand, and a run with another map can be replayed.
    """

    box: Any  # the array, or its tensor
    value_type: DType  # which Python's values, or their absence, do not tell


def boxed(value: Any) -> Array:
    box = np.empty((), object)
    box[()] = value
    return box


class Subgraph(Protocol):
    """A graph attribute, bound to the values of the scope around it."""

    @property
    def proto(self) -> GraphProto: ...

    def __call__(self, *inputs: Value) -> list[Value]: ...


@dataclass(frozen=True)
class Node:
    """What an operator may need to know about its node."""

    version: int
    outputs: tuple[str, ...]  # an output that is left out has no name
    # Evaluates the enclosing graph again from the given values, up to the named one.
    reevaluate: Callable[[dict[str, Value], str], Value]

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])


_claims: dict[tuple[str, str], list[tuple[range, Callable[..., Any]]]] = defaultdict(list)


def operator(
    name: str, *, since: int = 1, until: int = 1 << 31, domain: str = ""
) -> Callable[[Function], Function]:
    """Registers a function for the versions from `since` up to, but not including, `until`."""

    def register(function: Function) -> Function:
        for versions, other in _claims[domain, name]:
            if max(since, versions.start) < min(until, versions.stop):
                raise ValueError(f"{other.__name__} and {function.__name__} claim the same version of {name}")
        _claims[domain, name].append((range(since, until), function))
        return function

    return register


@cache
def load_operators() -> None:
    package = import_module("opcheck.engine.ops")
    for module in iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")


def implementation(domain: str, name: str, version: int) -> Callable[..., Any] | None:
    load_operators()
    return next((function for versions, function in _claims[domain, name] if version in versions), None)
