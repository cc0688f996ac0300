"""Adds a node that an operator's declaration for the matrix suite describes, onto a value that exists."""

from functools import cache
from typing import Any, TypeVar

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, UnfitDataError, Wire
from opcheck.runner.suites.matrix import models, samples
from opcheck.runner.suites.matrix.choices import Cell, Choice, InvalidCombinationError
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families import declarations
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes, graphs, schemas
from opcheck.spec.dtypes import Array, DType

T = TypeVar("T")

_USUAL_TYPES = frozenset(["float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"])


class _Fitted(Draft):
    """Takes the wire's shape where the declaration offers one like it, and notes what is drawn freely."""

    def __init__(self, g: Builder, cell: Cell, wire: Wire | None) -> None:
        super().__init__(cell, self._answer, 0, 0.125 if g.positive else None)
        self.rng = g.rng
        self.drawn: list[tuple[Array, float | None, float | None]] = []
        self._g, self._wire = g, wire

    def _answer(self, choice: Choice) -> str:
        if choice.kind in ("shape", "edge") or choice.name == "broadcast":
            return choice.labels[0]
        if _USUAL_TYPES.intersection(choice.labels):
            usual = tuple(label for label in choice.labels if label in _USUAL_TYPES)
            choice = Choice(choice.name, choice.kind, usual)
        # A declaration has many options, and a rewrite mostly waits for the defaults.
        return self._g.pick(Choice(choice.name, "edge" if len(self.made) > 1 else "option", choice.labels))

    def shape(self, default: T, **others: T) -> T:
        if self._wire is None or not _is_shape(default):
            return default
        ranks = {len(shape) for shape in (default, *others.values()) if _is_shape(shape)}  # type: ignore[arg-type]
        fits = self._wire.rank in ranks or (6 in ranks and self._wire.rank >= min(ranks))
        return self._wire.shape if fits else default  # type: ignore[return-value]

    def draw(
        self,
        shape: Shape,
        low: float | None = None,
        high: float | None = None,
        *,
        edge: str = "",
        dtype: DType | None = None,
    ) -> Array:
        values = super().draw(shape, low, high, edge=edge, dtype=dtype)
        if not edge:
            self.drawn.append((values.copy(), low, high))
        return values


def _is_shape(value: object) -> bool:
    return isinstance(value, tuple) and all(type(size) is int for size in value)


@cache
def cell_at(domain: str, op: str, opset: int, dtype: DType) -> Cell | None:
    """None if the opset lacks the operator, or its first input cannot have this type."""
    versions = schemas.versions(domain, op)
    schema = schemas.resolve(domain, op, opset) if not domain else versions[-1] if versions else None
    if schema is None or dtype not in schemas.cell_types(schema):
        return None
    return Cell(schema, dtype, is_latest=True, is_lead=False)


def add_declared(g: Builder, domain: str, op: str, x: Wire | None, glue: bool = False) -> list[Wire]:
    """A node whose first input is `x`, or with None a new input of the graph's type.

    With `glue`, a value of another shape than the declaration needs is rearranged first.
    """
    cell = cell_at(domain, op, g.opset, x.dtype if x else g.dtype)
    if cell is None:
        raise InvalidCombinationError
    draft = _Fitted(g, cell, x)
    try:
        declarations()[domain, op](draft)
        for name, types in draft.outputs.items():
            if types == [None]:
                types[0] = draft.dtype_of(name)
    except (IndexError, ValueError, ZeroDivisionError) as error:  # on a shape that it never offered
        raise InvalidCombinationError(str(error)) from error
    model, values = models.build(draft)
    node = model.graph.node[-1]
    g.require(node.input and not draft.nodes_before and not draft.extra_inputs)
    g.require(all(isinstance(value, np.ndarray) for value in values) and not any(graphs.subgraphs(node)))
    g.require(all(info.type.HasField("tensor_type") for info in model.graph.output))
    arrays: list[Any] = values
    first = g.value(arrays[0], "fed") if x is None else _stand_in(g, draft, x, arrays[0], glue)
    origin = g.seldom("operands", {"stored": g.storage, "fed": "fed"}) if len(arrays) > 1 else None
    # Integers are mostly sizes and axes, which exporters store.
    wires = [first, *(g.value(a, None if a.dtype == np.int64 else origin) for a in arrays[1:])]
    names = {info.name: wire.name for info, wire in zip(model.graph.input, wires, strict=True)}
    node.input[:] = [name and names[name] for name in node.input]
    node.output[:] = [name and g.fresh_name(op.lower()) for name in node.output]
    g.opsets.setdefault(domain, cell.schema.since_version)
    g.opsets[domain] = max(g.opsets[domain], cell.schema.since_version)
    return g.add_node(node)


def _stand_in(g: Builder, draft: _Fitted, x: Wire, own: Array, glue: bool) -> Wire:
    """`x` in the place of the declaration's own input, if any values of its range would have done."""
    free = [(low, high) for drawn, low, high in draft.drawn if np.array_equal(drawn, own)]
    g.require(free and own.size and (glue or own.shape == x.shape))
    if x.dtype.is_float or x.dtype.is_integer:
        low, high = free[0]
        # A float's range on both sides of 0 is for tame results, and a narrow one for a function's domain.
        slack = 8 if x.dtype.is_float and (high is None or high >= 2) else 1
        reach = samples.FLOAT_REACH * slack if x.dtype.is_float else 60
        low = -reach if low is None else low * slack if low < 0 else low
        if x.data.min() < low or x.data.max() > (reach if high is None else high * slack):
            raise UnfitDataError
    if own.shape == x.shape:
        return x
    if own.size == x.size:
        return g.add("Reshape", x, shape=list(own.shape))
    places = samples.ordinary(g.rng, dtypes.INT64, own.shape, 0, x.size - 1)
    return g.add("Gather", g.add("Reshape", x, shape=[-1]), places)
