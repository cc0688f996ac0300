"""Describes views by strides, several to an axis if need be, so that a routine can read them in place."""

from dataclasses import dataclass

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.access import broadcast_index, view_index
from opcheck.engine.compiler.expr import Builder
from opcheck.engine.compiler.kernel import Kernel, Phase
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.shapes import strides_of
from opcheck.engine.target import VIEWS, Shape

# The extent and stride of each loop that an axis is made of, slowest first.
Walk = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Walks:
    """In elements. An axis of size 1 has no loops."""

    offset: int
    axes: tuple[Walk, ...]


def walks_of(node: Primitive, shape: Shape) -> tuple[Primitive, Walks]:
    """The node under the views, and where in it lie the elements of `node`, broadcast to `shape`."""
    exprs = Builder()
    axes = [exprs.var(size) for size in shape]
    base, index = node, broadcast_index(exprs, tuple(map(exprs.index, axes)), node.shape)
    while base.op in VIEWS and base.op != "pad" and not base.pinned:
        base, index = base.operands[0], view_index(exprs, base, index)
    phases = [Phase([var] if var.moves else [], []) for var in axes]
    kernel = Kernel(exprs, [], [*phases, Phase([], [exprs.flatten(index, base.shape)])], 0, True)
    loops.simplify(kernel)
    (flat,) = kernel.effects
    strides = dict(flat.terms)
    if any(atom.op != "var" for atom in strides):
        return dense_walks(node, shape)
    walks = (tuple((var.extent, strides.get(var, 0)) for var in phase.loops) for phase in phases)
    return base, Walks(flat.offset, tuple(walks))


def changes_along(node: Primitive) -> list[bool]:
    """For each axis, whether the node is more than a broadcast along it."""
    return [any(stride for _, stride in walk) for walk in walks_of(node, node.shape)[1].axes]


def dense_walks(node: Primitive, shape: Shape) -> tuple[Primitive, Walks]:
    """As `walks_of`, once the node has a buffer of its own."""
    own = (1,) * (len(shape) - len(node.shape)) + node.shape
    axes = zip(shape, own, strides_of(own), strict=True)
    walks = (((size, stride * (had > 1)),) if size > 1 else () for size, had, stride in axes)
    return node.under_reshapes(), Walks(0, tuple(walks))
