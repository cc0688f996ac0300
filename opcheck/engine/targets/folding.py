"""Evaluates shape arithmetic on the host. Kernels never use a folded value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opcheck.engine import eager
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.sizes import AXES, Candidates, is_open, narrowed
from opcheck.engine.target import ELEMENTWISE, Params, Shape
from opcheck.spec.dtypes import BOOL, Array, DType

_MOST_SIZES = 64  # in a tensor that is folded for each candidate
_ONE = (1,) * AXES
# What each primitive's parameters gain when its operands have the candidates' axes at the end
_MOVING: dict[str, Params] = {
    "reshape": (),
    "broadcast": (),
    "concat": (),
    "take": (),
    "slice": ((0, 1),) * AXES,
}
_FOLDED_WHEN_OPEN = {*_MOVING, *ELEMENTWISE, "permute", "reduce"}


def unfolded(node: Primitive) -> list[Primitive] | None:
    """The steps that folding the node takes, in order. None if it cannot be shape arithmetic."""
    needed, pending = set(), [node]
    while pending:
        if (found := pending.pop()).folded is None and found not in needed:
            if not found.foldable:
                return None
            needed.add(found)
            pending += found.operands
    return sorted(needed, key=lambda step: step.serial)


def fold_constant(node: Primitive) -> Array | None:
    """The node's value, if it depends on no input, and the host has it or it could be shape arithmetic."""
    if node.varies:
        return None
    if node.folded is None:
        for step in unfolded(node) or ():
            values = [np.asarray(operand.folded) for operand in step.operands]
            step.folded = eager.evaluate(step.op, values, step.params, step.shape, step.dtype)
    return node.folded


@dataclass(frozen=True)
class Folding:
    """A function from the values that some steps begin with to the value of each step."""

    steps: list[tuple[str, list[int], Params, Shape, DType]]

    @classmethod
    def of(cls, steps: list[Primitive]) -> tuple["Folding", list[Primitive]]:
        """The function, and the nodes that are its arguments."""
        inside = set(steps)
        arguments = list({x: None for step in steps for x in step.operands if x not in inside})
        places = {node: place for place, node in enumerate([*arguments, *steps])}
        described = [
            (x.op, [places[operand] for operand in x.operands], x.params, x.shape, x.dtype) for x in steps
        ]
        return cls(described), arguments

    def __call__(self, *arguments: Array) -> list[Array]:
        values = list(arguments)
        with np.errstate(all="ignore"):
            for op, places, params, shape, dtype in self.steps:
                values.append(eager.evaluate(op, [values[place] for place in places], params, shape, dtype))
        return values[len(arguments) :]


class OpenFolding:
    """Folds arithmetic on open sizes, for all candidates at once: each value has their axes after its own."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._known: dict[int, Array] = {}  # by the node's serial

    def note(self, node: Primitive, op: str, operands: Sequence[Primitive], params: Params) -> Primitive:
        """Returns the node, or a constant if it only picks sizes that are not open."""
        if is_open(node.size) or not 0 < node.size <= _MOST_SIZES:
            return node
        value = None
        if op == "full" and is_open(params[0]):
            value = np.broadcast_to(params[0].values, node.shape + params[0].values.shape)
        elif op in _FOLDED_WHEN_OPEN and any(x.serial in self._known for x in operands):
            value = self._evaluated(node, op, operands, params)
        if value is None:
            return node
        each = value.reshape(node.size, -1)
        if op in _MOVING and (each == each[:, :1]).all():
            return Primitive.from_host(each[:, 0].reshape(node.shape).copy(), node.shape)
        self._known[node.serial] = value
        return node

    def _evaluated(
        self, node: Primitive, op: str, operands: Sequence[Primitive], params: Params
    ) -> Array | None:
        values = []
        for x in operands:
            if (value := self._known.get(x.serial)) is None:
                if (value := fold_constant(x)) is None:
                    return None
                value = value.reshape(x.shape + _ONE)
            values.append(value)
        lanes = np.broadcast_shapes(*(value.shape[-AXES:] for value in values))
        if op == "concat":
            values = [np.broadcast_to(value, value.shape[:-AXES] + lanes) for value in values]
        elif op == "take":
            if operands[1].serial in self._known:
                return None
            values[1] = values[1].reshape(operands[1].shape)
        params += tuple(range(len(params), len(params) + AXES)) if op == "permute" else _MOVING.get(op, ())
        return eager.evaluate(op, values, params, node.shape + lanes, node.dtype)

    def value(self, node: Primitive) -> Array | None:
        """Whole numbers stay open. Any other value must be the same for the candidates that are kept."""
        if (known := self._known.get(node.serial)) is None:
            return None

        def number(values: Array) -> object:
            if values.min() != values.max() and node.dtype is not BOOL:
                exact = np.abs(values).max() < 1 << 31
                if exact and not (values % 1).any():
                    return self._candidates.size(values)
            return self._candidates.decide(narrowed(values))

        return np.fromiter(map(number, known.reshape(-1, *known.shape[-AXES:])), object).reshape(node.shape)
