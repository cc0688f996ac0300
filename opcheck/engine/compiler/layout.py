"""Puts off a permutation by applying what follows to the data as it lies, until another one undoes it.

That is how a network's activations stay channels-last from one convolution to the next.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.sizes import divides, highest, same
from opcheck.engine.target import ELEMENTWISE, Params, Shape
from opcheck.spec.dtypes import DType

Record = Callable[[str, Sequence[Primitive], Params, Shape, DType], Primitive]


def put_off(
    record: Record, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
) -> Primitive:
    """Records the primitive, if possible as a permutation of one on operands that are not permuted."""
    lead, plain = _leading(op, operands), partial(record, op, operands, params, shape, dtype)
    if not is_pending(lead) or (len(lead.shape) != len(shape) and op not in ("reshape", "window")):
        return plain()
    (source,), order = lead.operands, lead.params  # axis k of the result is axis order[k] of the source

    def permuted(x: Primitive, axes: Sequence[int]) -> Primitive:
        return put_off(record, "permute", [x], tuple(axes), tuple(x.shape[axis] for axis in axes), x.dtype)

    def stored(per_axis: Sequence[object]) -> Params:
        return tuple(per_axis[order.index(axis)] for axis in range(len(order)))

    def as_stored(x: Primitive) -> Primitive:
        if not x.shape:
            return x
        full_rank = (1,) * (len(order) - len(x.shape)) + x.shape
        ranked = x if len(x.shape) == len(order) else put_off(record, "reshape", [x], (), full_rank, x.dtype)
        return permuted(ranked, stored(range(len(order))))

    if op == "permute":
        return permuted(source, [order[axis] for axis in params])
    if op == "reshape":
        if (reshaped := _reshaped_order(lead, shape)) is None:
            # What follows would read across the rows, where a kernel of its own transposes in tiles.
            lead.pinned = not lead.windowed and _moved_axes(lead)[-1] != max(_moved_axes(lead))
            return plain()
        inner, order = [source], reshaped
    elif op in ELEMENTWISE or op == "concat":
        inner, params = list(map(as_stored, operands)), tuple(order[axis] for axis in params)
    elif op in ("slice", "pad"):
        inner, params = [source, *operands[1:]], stored(params)
    elif op == "window":
        inner, params = [source], tuple((order[axis], *rest) for axis, *rest in params)
        order = (*order, *range(len(order), len(shape)))
    elif op == "reduce":
        inner, params = [source], (params[0], tuple(sorted(order[axis] for axis in params[1])))
    elif op == "take" and len(operands[1].shape) == 1:
        inner, params = [source, operands[1]], (order[params[0]],)
    else:
        return plain()
    return permuted(record(op, inner, params, stored(shape), dtype), order)


def keeps_order(source: Shape, axes: Sequence[int]) -> bool:
    """Whether a permutation moves only axes of size 1."""
    return all(a < b for a, b in pairwise(axis for axis in axes if highest(source[axis]) > 1))


def is_pending(node: Primitive) -> bool:
    return node.op == "permute" and not node.pinned and node.varies


def pin_if_turned(node: Primitive) -> None:
    """A sum of windows runs along the axis that its data lies along, and only its result is transposed."""
    if node.op == "permute" and _moved_axes(node)[-1] != max(_moved_axes(node)):
        source = node.operands[0].under_reshapes()
        source.pinned = source.pinned or bool(source.summarises)


def _leading(op: str, operands: Sequence[Primitive]) -> Primitive:
    """The operand whose layout the result takes: the largest, and of those the one that was computed last."""
    if op not in ELEMENTWISE or len(operands) == 1:
        return operands[0]
    return max(operands, key=lambda x: (x.op != "broadcast", x.bulk, x.varies, x.barrier, is_pending(x)))


def _moved_axes(permutation: Primitive) -> list[int]:
    return [
        axis for axis, size in zip(permutation.params, permutation.shape, strict=True) if highest(size) > 1
    ]


def _reshaped_order(permutation: Primitive, shape: Shape) -> Params | None:
    """Where each axis of `shape` lies in memory, unless it joins axes that are not neighbours there."""
    moved = _moved_axes(permutation)
    old = [(sorted(moved).index(axis), permutation.operands[0].shape[axis]) for axis in moved]
    places, place, left = [], -1, 1
    for size in shape:
        if same(left, 1) and highest(size) > 1:
            place, left = old.pop(0)
        places.append(place)
        while not divides(size, left):
            following, extent = old.pop(0)
            if following != place + 1:
                return None
            place, left = following, left * extent
        left //= size
    by_place = sorted(range(len(shape)), key=places.__getitem__)
    return tuple(by_place.index(axis) for axis in range(len(shape)))
