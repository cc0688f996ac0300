"""Primitives that a compiled target builds from simpler ones, to gain parallel work or to spare a kernel."""

from math import isqrt, prod

from opcheck.engine.compiler.loops import in_whole_steps
from opcheck.engine.sizes import divides, same, typical
from opcheck.engine.target import identity_of
from opcheck.engine.tensor import (
    Tensor,
    concat,
    constant,
    elementwise,
    full,
    iota,
    positions,
    shortcut,
    where,
)
from opcheck.spec.dtypes import INT32, INT64

_RANKED_UP_TO = 64
SCAN_BLOCK = 256


def multiply_and_sum(a: Tensor, b: Tensor) -> Tensor:
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def reduce_in_parts(x: Tensor, combiner: str, axes: tuple[int, ...], parts: int, pads: bool) -> Tensor:
    """Reduces about `parts` stretches apart and then their results, which also keeps a long sum accurate.

    With `pads`, columns are padded to whole stretches. A separate rest costs a launch, and a buffer for `x`.
    """
    if joinable := [axis for axis in axes if axis + 1 in axes]:  # so that stretches are contiguous
        first, shape = joinable[0], [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        joined = x.reshape((*x.shape[:first], -1, *x.shape[first + 2 :]))
        fewer = tuple(axis - (axis > first) for axis in axes if axis != first + 1)
        return reduce_in_parts(joined, combiner, fewer, parts, pads).reshape(shape)
    # The outermost axis that is long enough
    axis = max(axes, key=lambda axis: min(typical(x.shape[axis]), 4 * parts))
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    length = max(typical(size) // parts, 1)
    length -= length % 64 if length > 64 else 0  # so that vectors stay aligned
    if pads and prod(after) > 1:
        x = x.pad([(0, -size % length)] + [(0, 0)] * len(after), identity_of(combiner, x.dtype))
        size = x.shape[axis]
    whole = in_whole_steps(size, length)
    split = x.along(axis, slice(whole)).reshape((*before, whole // length, length, *after))
    partial = split.reduce(combiner, [a + (a >= axis) for a in axes], keepdims=True).materialize()
    total = partial.reduce(combiner, axis)
    if same(whole, size):
        return total
    rest = x.along(axis, slice(whole, None)).reduce(combiner, axes, keepdims=True).materialize()
    return elementwise(combiner, total, rest)


def reduce_last_axis_last(x: Tensor, combiner: str, axes: tuple[int, ...]) -> Tensor:
    return x.reduce(combiner, axes[:-1], keepdims=True).materialize().reduce(combiner, -1, keepdims=True)


def reduce_in_turns(x: Tensor, combiner: str, axis: int, turns: int) -> Tensor:
    """Neighbouring steps go to different totals, so that a few columns make many."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    whole = in_whole_steps(size, turns)
    split = x.along(axis, slice(whole)).reshape((*before, whole // turns, turns, *after))
    totals = split.reduce(combiner, axis).materialize()
    if not same(whole, size):
        totals = concat([totals, x.along(axis, slice(whole, None))], axis)
    return totals.reduce(combiner, axis, keepdims=True)


def scan_in_blocks(x: Tensor, combiner: str, axis: int) -> Tensor:
    size, columns = x.shape[axis], prod(x.shape[axis + 1 :])
    identity, length = identity_of(combiner, x.dtype), min(SCAN_BLOCK, isqrt(typical(size)))
    rows = x.reshape((-1, size, columns)).pad([(0, -size % length), (0, 0)], identity)
    blocks = rows.reshape((rows.shape[0], -1, length, columns)).scan(combiner, 2)
    carried = blocks[:, :-1, -1].scan(combiner, 1).pad([(1, 0), (0, 0)], identity)
    # Without a buffer, the kernel that drops the padding would divide to find each element's block.
    joined = elementwise(combiner, carried[:, :, None], blocks)
    joined = joined if divides(length, size) else joined.materialize()
    return joined.reshape(rows.shape)[:, :size].reshape(x.shape)


def scatter_by_last_writer(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """The last update to reach a place wins, and a maximum finds it in any order."""
    order = positions(updates.shape, axis).broadcast_to(updates.shape)
    winners = full(x.shape, -1, INT64).scatter(indices, order, axis, "max")
    return where(winners < 0, x, updates.take_along(winners, axis))


def argsort(x: Tensor, axis: int, descending: bool, count: int) -> Tensor:
    if count == 1 and descending:
        return x.arg_reduce("max", axis, keepdims=True)
    keys = x.moveaxis(axis, -1)
    wide = keys.cast(INT32) if keys.dtype.bits < 32 else keys
    order = shortcut("argsort", [wide], (descending,), (*keys.shape[:-1], count), INT64)
    if order is None:
        compose = _bitonic_order if keys.shape[-1] > _RANKED_UP_TO else ranked_order
        order = compose(keys, descending)[..., :count]
    return order.moveaxis(-1, axis)


def ranked_order(keys: Tensor, descending: bool) -> Tensor:
    places = iota(keys.shape[-1])
    earlier = _precedes(keys[..., None, :], places, keys[..., None], places[:, None], descending)
    ranks = earlier.to(INT64).sum(-1)
    return full(keys.shape, 0, INT64).scatter(ranks, places.broadcast_to(keys.shape), -1)


def _precedes(a: Tensor, a_place: Tensor, b: Tensor, b_place: Tensor, descending: bool) -> Tensor:
    low, high = (b, a) if descending else (a, b)
    if not a.dtype.is_float:
        return (low < high) | (a.eq(b) & (a_place < b_place))
    tied = a.eq(b) | (a.isnan() & b.isnan())
    return (low < high) | (high.isnan() & ~low.isnan()) | (tied & (a_place < b_place))


def _bitonic_order(keys: Tensor, descending: bool) -> Tensor:
    """A sorting network whose exchanges all point one way, so that it needs no padding to a power of two."""
    size = keys.shape[-1]
    places = iota(size)
    keys, order = keys.materialize(), places.broadcast_to(keys.shape).materialize()
    for level in range((size - 1).bit_length()):
        for flipped in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level)))):
            partner = places ^ constant(flipped, INT64)  # not a literal, so that all passes share a kernel
            other_keys, other_order = keys.take(partner, -1), order.take(partner, -1)
            in_order = _precedes(keys, order, other_keys, other_order, descending).eq(places < partner)
            stays = in_order | (partner >= size)
            keys, order = (
                where(stays, keys, other_keys).materialize(),
                where(stays, order, other_order).materialize(),
            )
    return order
