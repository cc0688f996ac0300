"""What the rules share: their registry, and the shapes, values and storage of a second operand."""

from collections.abc import Callable, Sequence

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, Origin, Wire
from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec.dtypes import Array, DType

Rule = Callable[[Builder, str, Wire], Wire | list[Wire]]

RULES: dict[str, Rule] = {}


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def distinct(options: dict[str, Shape]) -> dict[str, Shape]:
    """Without those that repeat an earlier one."""
    return {label: shape for shape, label in reversed({v: k for k, v in reversed(options.items())}.items())}


def broadcast_forms(shape: Shape) -> dict[str, Shape]:
    """The shapes that a fusion may take for a scalar, a bias or a residual, rightly or not."""
    rank = len(shape)
    forms: dict[str, Shape] = {"scalar": (), "one_element": (1,), "full_rank_scalar": (1,) * rank}
    forms |= {"same": shape, "last_axis": shape[-1:], "higher_rank_scalar": (1,) * (rank + 1)}
    if rank >= 2:
        forms["channel"] = (shape[1], *(1,) * (rank - 2))
        forms["full_rank_channel"] = (1, *forms["channel"])
        forms["column"] = (shape[-2], 1)
        forms["first_axis"] = (shape[0], *(1,) * (rank - 1))
    forms["widening"] = (2, *(1,) * rank) if 1 not in shape else tuple(3 if n == 1 else 1 for n in shape)
    return distinct(forms)


def storage(g: Builder, name: str = "held") -> Origin:
    """Mostly stored, since that is what most rewrites wait for."""
    origins: dict[str, Origin] = {"stored": g.storage, "in_node": "constant", "fed": "fed"}
    return g.seldom(name, origins)


def filled(g: Builder, shape: Shape, dtype: DType, fill: str) -> Array:
    """Values of a kind that a rewrite looks for, or takes for granted."""
    numbers = {"zero": 0, "one": 1, "minus_one": -1, "two": 2, "half": 0.5}
    if fill in numbers:
        return samples.as_array(np.full(shape, numbers[fill]), dtype)
    if fill == "nearly_one":
        return samples.as_array(np.full(shape, 1 + 64 * dtype.eps), dtype)
    if fill == "nearly_zero":
        return samples.as_array(np.full(shape, 256 * dtype.eps), dtype)
    if fill == "any":
        return g.draw(shape, dtype=dtype)
    sizes = g.draw(shape, 0.5, 2 if dtype.is_float else 4, dtype)
    if fill == "leading_one":
        sizes.flat[0] = 1
    elif fill == "leading_zero":
        sizes.flat[0] = 0
    return np.asarray(-sizes) if fill == "negative" else sizes


def operand(g: Builder, x: Wire, fills: Sequence[str], forms: dict[str, Shape] | None = None) -> Wire:
    """A value that broadcasts against `x`. The second of `fills` is the one that changes nothing."""
    forms, fills = forms or broadcast_forms(x.shape), offered(x.dtype, fills)
    # In two steps, so that a lone 0 or 1, which most rules wait for, comes up often.
    if g.flag("lone"):
        forms = {label: shape for label, shape in forms.items() if set(shape) <= {1}}
    fill = fills[1] if g.choose("neutral", {"no": False, "": True}, "type") else g.choose("of", fills)
    return g.value(filled(g, g.choose("by", forms), x.dtype, fill), storage(g))


def offered(dtype: DType, fills: Sequence[str]) -> list[str]:
    if dtype.kind == "bool":
        return ["any", "zero", "one"]
    left_out = () if dtype.is_float else ("half", "nearly_one", "nearly_zero")
    unsigned = ("minus_one", "negative") if dtype.kind == "uint" else ()
    return [fill for fill in fills if fill not in left_out and fill not in unsigned]


def axis_of(g: Builder, rank: int, name: str = "axis") -> int:
    g.require(rank)
    axes = {"neg1": -1, "0": 0, "1": 1, "last": rank - 1, "neg2": -2, "negrank": -rank}
    return g.choose(name, {label: axis for label, axis in axes.items() if -rank <= axis < rank})
