"""Reductions, running totals and selection along an axis."""

from collections.abc import Callable
from math import prod
from typing import TypeAlias

from opcheck.engine.ops.arguments import ints, scalar
from opcheck.engine.ops.elementwise import as_float, headroom
from opcheck.engine.ops.softmax import log_sum_exp_near_zero
from opcheck.engine.registry import operator
from opcheck.engine.shapes import normalize_axes
from opcheck.engine.sizes import is_open
from opcheck.engine.target import identity_of
from opcheck.engine.tensor import Tensor, full, where
from opcheck.spec.dtypes import FLOAT64, INT64, UINT64
from opcheck.support.errors import InvalidModelError

Reduction: TypeAlias = Callable[[Tensor, tuple[int, ...]], Tensor]  # keeps the axes, with size 1

_LOW_DIGIT = (1 << 32) - 1


def _reduction(name: str, function: Reduction) -> None:
    @operator(name)
    def reduce(
        x: Tensor, axes: Tensor | list[int] | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Tensor:
        named = [] if axes is None else ints(axes)
        reduced = normalize_axes(named if named or noop_with_empty_axes else None, x.ndim)
        result = function(x, reduced).to(x.dtype)
        return result if keepdims else result.squeeze(reduced)


def _mean(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    count = prod(x.shape[axis] for axis in axes)
    if x.dtype.is_float:
        scale = headroom(count)
        divisor = full((), count, x.dtype) * scale if is_open(count) else count * scale
        return (x * scale).sum(axes, keepdims=True) / divisor
    if x.dtype.bits <= 32 and count < 1 << 31:
        return x.to(INT64).sum(axes, keepdims=True) / count
    # A long division in digits of 32 bits, so the mean is exact even where the sum would overflow.
    x = x if x.dtype is UINT64 else x.to(INT64)
    low = (x.bitcast(UINT64) & _LOW_DIGIT).sum(axes, keepdims=True)
    high = (x >> 32).sum(axes, keepdims=True) + (low >> 32).bitcast(x.dtype)
    rest = ((high % count).bitcast(UINT64) << 32) + (low & _LOW_DIGIT)
    floored = ((high // count) << 32) + (rest // count).bitcast(x.dtype)
    return where((floored < 0) & (rest % count).ne(0), floored + 1, floored)


def l2_norm(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Scales huge and tiny values by a power of two, so that their squares stay in range."""
    limit, factor = (2.0**400, 2.0**600) if x.dtype is FLOAT64 else (2.0**40, 2.0**88)
    peak = x.abs().max(axes, keepdims=True)
    scale = where(peak > limit, 1 / factor, where(peak < 1 / limit, factor, full((), 1, x.dtype)))
    scaled = x * scale
    return (scaled * scaled).sum(axes, keepdims=True).sqrt() / scale


def log_sum_exp(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    peak = x.max(axes, keepdims=True)
    shift = where(peak.isinf(), 0, peak)
    return shift + log_sum_exp_near_zero(x - shift, axes)


_reduction("ReduceSum", lambda x, axes: x.sum(axes, keepdims=True))
_reduction("ReduceProd", lambda x, axes: x.prod(axes, keepdims=True))
_reduction("ReduceMax", lambda x, axes: x.max(axes, keepdims=True))
_reduction("ReduceMin", lambda x, axes: x.min(axes, keepdims=True))
_reduction("ReduceMean", _mean)
_reduction("ReduceL1", lambda x, axes: x.abs().sum(axes, keepdims=True))
_reduction("ReduceL2", lambda x, axes: l2_norm(as_float(x), axes))
_reduction("ReduceSumSquare", lambda x, axes: (x * x).sum(axes, keepdims=True))
_reduction("ReduceLogSum", lambda x, axes: as_float(x).sum(axes, keepdims=True).log())
_reduction("ReduceLogSumExp", lambda x, axes: log_sum_exp(as_float(x), axes))


def _arg_reduction(name: str, combiner: str) -> None:
    @operator(name)
    def arg_reduce(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if x.shape[x.axis(axis)] == 0 and x.shape.count(0) == 1:
            raise InvalidModelError(f"axis {axis} of shape {x.shape} is empty, so it has no {combiner}")
        return x.arg_reduce(combiner, axis, bool(keepdims), bool(select_last_index))


_arg_reduction("ArgMax", "max")
_arg_reduction("ArgMin", "min")


def _cumulative(name: str, combiner: str) -> None:
    @operator(name)
    def accumulate(x: Tensor, along: Tensor, *, exclusive: int, reverse: int) -> Tensor:
        axis = x.axis(scalar("axis", along).item())
        x = x.flip(axis) if reverse else x
        if exclusive:
            widths = [(int(other == axis), 0) for other in range(x.ndim)]
            x = x.pad(widths, identity_of(combiner, x.dtype)).along(axis, slice(-1))
        running = x.scan(combiner, axis)
        return running.flip(axis) if reverse else running


_cumulative("CumSum", "add")
_cumulative("CumProd", "mul")


@operator("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    return x.scan("logaddexp", axis)


@operator("TopK")
def top_k(
    x: Tensor, k: Tensor | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """Sorts in any case, since `sorted=0` allows every order."""
    count = scalar("K", k).item() if isinstance(k, Tensor) else k
    if not 0 <= count <= x.shape[x.axis(axis)]:
        raise InvalidModelError(f"k is {count}, but axis {axis} has {x.shape[axis]} elements")
    indices = x.argsort(axis, bool(largest), count)
    return x.take_along(indices, axis), indices
