"""Evaluates shape arithmetic on the host. Kernels never use a folded value."""

from dataclasses import dataclass

import numpy as np

from opcheck.engine import eager
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.target import Params, Shape
from opcheck.spec.dtypes import Array, DType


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
