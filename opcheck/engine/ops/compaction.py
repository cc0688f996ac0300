"""Operators whose output size depends on the data."""

from opcheck.engine.ops.arguments import require
from opcheck.engine.registry import Node, operator
from opcheck.engine.shapes import strides_of
from opcheck.engine.tensor import Tensor, concat, full, iota, shortcut, stack, where
from opcheck.spec.dtypes import BOOL, INT32, INT64, UINT8, UINT32
from opcheck.support.errors import InvalidModelError


def true_positions(mask: Tensor) -> Tensor:
    """The ascending positions at which the flattened mask holds. Only their number leaves the target."""
    mask = mask.reshape((mask.size,)).materialize()
    count = mask.to(INT32 if mask.size <= INT32.max else INT64).sum().item() if mask.size else 0
    if (found := shortcut("true_positions", [mask], (), (count,), INT64)) is not None:
        return found
    slots = where(mask, mask.to(INT64).scan("add", 0) - 1, count)  # a spare slot takes all the others
    return full((count + 1,), 0, INT64).scatter(slots, iota(mask.size), 0)[:count]


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None) -> Tensor:
    if condition.ndim != 1:
        raise InvalidModelError(f"condition has shape {condition.shape}, but must be a vector")
    if axis is None:
        x, axis = x.reshape((x.size,)), 0
    size = x.shape[x.axis(axis)]
    require(~condition[size:], f"condition selects beyond an axis of size {size}")
    return x.take(true_positions(condition[:size]), axis)


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    offsets = true_positions(x if x.dtype is BOOL else x.ne(0))
    if x.ndim < 2:
        return offsets.broadcast_to((x.ndim, offsets.size))
    offsets = offsets.cast(UINT32) if 0 < x.size <= UINT32.max else offsets  # which divides faster
    axes = zip(strides_of(x.shape), x.shape, strict=True)
    return stack([(offsets // stride % size).cast(INT64) for stride, size in axes], 0)


def _column_ranks(keys: Tensor) -> Tensor:
    """For each element of a matrix, how many distinct values in its column are lower. NaNs are all alike."""
    order = keys.argsort(0)
    ordered = keys.take_along(order, 0)
    is_new = ordered[1:].ne(ordered[:-1])
    if keys.dtype.is_float:
        is_new = is_new & ~ordered[:-1].isnan()
    ranks = is_new.to(INT64).pad([(1, 0), (0, 0)]).scan("add", 0)
    return full(keys.shape, 0, INT64).scatter(order, ranks, 0)


def _row_ranks(rows: Tensor) -> Tensor:
    """For each row, how many distinct rows come before it in lexicographic order."""
    if rows.size == 0:
        return full(rows.shape[:1], 0, INT64)
    if rows.dtype.kind == "complex":
        rows = stack([rows.real(), rows.imag()], -1).flatten(1)
    ranks = _column_ranks(rows.to(UINT8) if rows.dtype is BOOL else rows)
    while ranks.shape[1] > 1:  # neighbouring columns merge, so the rounds are logarithmic in the width
        paired = ranks.shape[1] // 2 * 2
        merged = ranks[:, :paired:2] * rows.shape[0] + ranks[:, 1:paired:2]
        ranks = _column_ranks(concat([merged, ranks[:, paired:]], 1))
    return ranks[:, 0]


@operator("Unique")
def unique(x: Tensor, *, axis: int | None, sorted: int, node: Node) -> tuple[Tensor | None, ...]:
    if axis is None:
        x, axis = x.reshape((x.size,)), 0
    groups = _row_ranks(x.moveaxis(axis, 0).flatten(1))
    count = groups.max().item() + 1 if groups.size else 0
    firsts = full((count,), groups.size, INT64).scatter(groups, iota(groups.size), 0, "min")
    if not sorted:
        order = firsts.argsort(0)
        firsts, groups = firsts.take(order), order.argsort(0).take(groups)
    counts = None
    if node.wants(3):
        counts = full((count,), 0, INT64).scatter(groups, full(groups.shape, 1, INT64), 0, "add")
    return x.take(firsts, axis), firsts, groups, counts
