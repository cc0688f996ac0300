"""Which element of its operand an element of a view is."""

from dataclasses import dataclass

from opcheck.engine.compiler.expr import Builder, Expr
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.shapes import strides_of
from opcheck.engine.sizes import same, typical
from opcheck.engine.target import Shape

Index = tuple[Expr, ...]


def broadcast_index(exprs: Builder, index: Index, shape: Shape) -> Index:
    trailing = index[len(index) - len(shape) :]
    if 1 not in shape:
        return trailing
    return tuple([exprs.zero if size == 1 else i for i, size in zip(trailing, shape, strict=True)])


def reshape_index(exprs: Builder, index: Index, shape: Shape, source: Shape) -> Index:
    """Runs of axes that hold the same elements on both sides convert apart, so most need no division."""
    result: list[Expr] = []
    axis = 0
    while len(result) < len(source):
        first, start, wanted, covered = len(result), axis, source[len(result)], 1
        last = first + 1
        while not same(covered, wanted):
            if typical(covered) < typical(wanted):
                covered *= shape[axis]
                axis += 1
            else:
                wanted *= source[last]
                last += 1
        if same(wanted, 1):
            result.append(exprs.zero)
        else:
            whole = same(shape[axis - 1], wanted)
            flat = index[axis - 1] if whole else exprs.flatten(index[start:axis], shape[start:axis])
            result += exprs.unflatten(flat, source[first:last])
    return tuple(result)


def view_index(exprs: Builder, view: Primitive, index: Index) -> Index:
    """Inside padding, the index is that of the nearest element, so it is always safe to read."""
    source = view.operands[0].shape
    match view.op:
        case "reshape":
            return reshape_index(exprs, index, view.shape, source)
        case "broadcast":
            return broadcast_index(exprs, index, source)
        case "permute":
            return tuple([index[view.params.index(axis)] for axis in range(len(index))])
        case "slice":
            spans = zip(index, view.params, strict=True)
            return tuple(
                [
                    i if same(span[0], 0) and span[1] == 1 else exprs.linear([(i, span[1])], span[0])
                    for i, span in spans
                ]
            )
        case "pad":
            sides = zip(index, view.params, source, strict=True)
            return tuple([exprs.clamp(exprs.index(i, -before), size) for i, (before, _), size in sides])
    positions = list(index[: len(source)])
    for (axis, _, step, dilation), tap in zip(view.params, index[len(source) :], strict=True):
        positions[axis] = exprs.linear([(positions[axis], step), (tap, dilation)])
    return tuple(positions)


@dataclass(frozen=True)
class Layout:
    """Where a tensor's elements lie in the buffer of `base`, counted in elements."""

    base: Primitive
    offset: int
    strides: Shape


def dense_layout(node: Primitive) -> Layout:
    strides = zip(strides_of(node.shape), node.shape, strict=True)
    return Layout(node.under_reshapes(), 0, tuple(stride if size > 1 else 0 for stride, size in strides))


def strided_layout(node: Primitive) -> Layout:
    """Looks through the views that strides can express. An axis of size 1 has stride 0."""
    exprs = Builder()
    loops = [exprs.var(size) for size in node.shape]
    base, index = node, tuple(map(exprs.index, loops))
    while base.op in ("reshape", "broadcast", "permute", "slice", "window") and not base.pinned:
        base, index = base.operands[0], view_index(exprs, base, index)
    flat = exprs.flatten(index, base.shape)
    strides = dict(flat.terms)
    if (base.windowed and not base.pinned) or any(atom.op != "var" for atom in strides):
        return dense_layout(node)
    return Layout(base, flat.offset, tuple(strides.get(var, 0) for var in loops))
