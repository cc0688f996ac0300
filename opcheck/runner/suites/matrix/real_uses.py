"""The sizes and choices at which `opcheck bench` times an operator. They change no case of the suite."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from opcheck.runner.suites.matrix.registry import Declaration

TOKENS = (8, 256, 768)  # a transformer's activations
IMAGES = (8, 64, 56, 56)  # a convolutional network's
TABLE = (16384, 64)  # rows of features


@dataclass(frozen=True)
class Timed:
    sizes: tuple[Any, ...] = ()
    name: str = ""
    only: tuple[str, ...] = ()
    odd: tuple[Any, ...] = ()
    data: str = ""
    stored: tuple[str, ...] = ()
    picks: Mapping[str, Any] = field(default_factory=dict)


def timed(
    *sizes: Any,
    name: str = "",
    only: str = "",
    odd: tuple[Any, ...] = (),
    data: str = "",
    stored: str = "",
    **picks: Any,
) -> Callable[[Declaration], Declaration]:
    """Goes below `declare`, and says how a real model uses the operator.

    `sizes` are what the calls of `Draft.shape` return, in turn; the last serves any further calls. `picks`
    answer choices by name, with a label or with a value that need not be on offer. `name` tells several
    uses of one operator apart, and `only` lists the operators meant, if not all. `odd` replaces `sizes` where
    making each number odd would not be valid. `data` is the first input's type, if it is not a float, and
    `stored` lists the inputs that are weights though their role does not say so.
    """

    def note(declaration: Declaration) -> Declaration:
        own = Timed(sizes, name, tuple(only.split()), odd, data, tuple(stored.split()), picks)
        vars(declaration).setdefault("timed", []).insert(0, own)
        return declaration

    return note


def uses_of(declaration: Declaration, op: str) -> list[Timed]:
    return [use for use in vars(declaration).get("timed", ()) if not use.only or op in use.only]
