"""Appends a valid node of any declared operator to a value, with operands that tempt a rewrite."""

from functools import cache

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, UnfitDataError, Wire
from opcheck.runner.suites.graphs.declared import add_declared, cell_at
from opcheck.runner.suites.graphs.rules import RULES
from opcheck.runner.suites.matrix.families import declarations
from opcheck.spec.domains import written_domain
from opcheck.spec.dtypes import DType
from opcheck.support.text import words

Operator = tuple[str, str]  # domain and name

MOST_ELEMENTS = 4096
_MOST_AXES = 6
_LARGEST = 2.0**13  # a few such values add up within float16
_SMALLEST = 2.0**-10
_LOOSEST = 0.05  # the share of a tensor's total size that its errors may come to

# Their results are not judged by value, or are decided only for the very data that the declaration draws.
_UNCHAINABLE = words(
    "Bernoulli Multinomial RandomNormalLike RandomUniformLike If Loop Scan SequenceMap BitCast Unique "
    "NonMaxSuppression DynamicQuantizeLinear DequantizePacked Pack Unpack"
)


@cache
def consumers(opset: int, dtype: DType) -> tuple[Operator, ...]:
    """The declared operators, plugins' too, that may take a value of this type."""
    return tuple(
        (domain, op)
        for domain, op in sorted(declarations())
        if op not in _UNCHAINABLE
        and (cell_at(domain, op, opset, dtype) or (domain, op) == ("", "Where"))
        and not domain.startswith("ai.onnx.preview")
        and written_domain(domain, op)
        == domain  # onnx's checker refuses a vendor's operator in the default domain
    )


def append(g: Builder, operator: Operator, x: Wire, glue: bool = False) -> list[Wire]:
    """Adds a node that reads `x`, and returns its outputs. They are finite, tame and tightly bounded.

    Raises `InvalidCombinationError`, and leaves the graph as it was, if the choices give no such node.
    With `glue`, nodes that rearrange `x` go first if the operator needs another shape.
    """
    domain, op = operator
    with g.attempt():
        g.require(x.size and operator in consumers(g.opset, x.dtype))
        rule = None if domain else RULES.get(op)
        made = rule(g, op, x) if rule else add_declared(g, domain, op, x, glue)
        return require_tame(g, [made] if isinstance(made, Wire) else made)


def require_tame(g: Builder, wires: list[Wire]) -> list[Wire]:
    for wire in wires:
        g.require(0 < wire.size <= MOST_ELEMENTS and wire.rank <= _MOST_AXES)
        if wire.dtype.kind in ("string", "complex"):
            continue
        sizes, error = np.abs(wire.data.astype(np.float64, copy=False)), wire.tensor.data.error
        largest = sizes.max()
        if wire.dtype.is_float and not (_SMALLEST <= largest <= _LARGEST or largest == 0):
            raise UnfitDataError
        if error is not None and not np.abs(error).sum() <= _LOOSEST * (sizes.sum() or 1):
            raise UnfitDataError
    return wires
