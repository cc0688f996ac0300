"""Softmax and its relatives."""

from collections.abc import Callable

from opcheck.engine.registry import operator
from opcheck.engine.tensor import Axes, Tensor, positions, shortcut, where


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    if found := _peak_and_excess(x, axis):
        return (x - found[0]).exp() * (1 / (1 + found[1]))
    weights = (x - x.max(axis, keepdims=True)).exp()  # shifted, so exp cannot overflow
    return weights * (1 / weights.sum(axis, keepdims=True))


@operator("LogSoftmax", since=13)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    if found := _peak_and_excess(x, axis):
        return x - found[0] - found[1].log1p()
    shifted = x - x.max(axis, keepdims=True)
    return shifted - log_sum_exp_near_zero(shifted, axis)


def _peak_and_excess(x: Tensor, axis: int) -> list[Tensor] | None:
    """The maximum and sum(exp(x - maximum)) - 1, if the target finds both in one pass."""
    axis = x.axis(axis)
    found = shortcut("exp_sum", [x], (axis,), (*x.shape[:axis], 2, *x.shape[axis + 1 :]), x.dtype)
    return None if found is None else found.split([1, 1], axis)


def log_sum_exp_near_zero(shifted: Tensor, axes: Axes) -> Tensor:
    """log(sum(exp(shifted))) for values whose maximum is 0. The axes stay, with size 1."""
    # Each maximum adds exactly 1 to the sum. Counting those apart keeps a tiny remainder from rounding away.
    is_peak = shifted.eq(0)
    peaks = is_peak.to(shifted.dtype).sum(axes, keepdims=True)
    remainder = where(is_peak, 0, shifted.exp()).sum(axes, keepdims=True)
    return (remainder + (peaks - 1)).log1p()


@operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    return positions(x.shape, axis).eq(x.arg_reduce("max", axis, keepdims=True)).to(x.dtype)


def _over_trailing_axes(name: str, along_one_axis: Callable[..., Tensor]) -> None:
    @operator(name, until=13)
    def over_trailing_axes(x: Tensor, *, axis: int) -> Tensor:
        """Before version 13, every axis from `axis` on forms one row."""
        first = axis if axis == x.ndim else x.axis(axis)
        return along_one_axis(x.flatten(first), axis=-1).reshape(x.shape)


_over_trailing_axes("Softmax", softmax)
_over_trailing_axes("LogSoftmax", log_softmax)
_over_trailing_axes("Hardmax", hardmax)
