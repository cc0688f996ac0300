"""The GPU's shortcuts. Each is made of primitives too, but passes through memory far less often."""

from math import inf, isqrt, nan, prod

from opcheck.engine.compiler.rewrite import ranked_order
from opcheck.engine.target import identity_of
from opcheck.engine.tensor import Tensor, concat, iota, where

_RANKED_UP_TO = 512
_MOST_SELECTED = _RANKED_UP_TO // 4  # so that a longer row makes groups of two or more
_KEPT_COLUMN = 1024  # the longest that a kernel keeps in registers
_STRETCH = 256  # the shortest whose statistics share a kernel


def first_places(keys: Tensor, descending: bool, count: int) -> Tensor | None:
    """The best `count` keys of a row lie in the `count` groups that have the best keys."""
    *rows, size = keys.shape
    if size <= _RANKED_UP_TO:
        return ranked_order(keys.materialize(), descending)[..., :count]
    if count > _MOST_SELECTED:
        return None
    length = isqrt(size // count)
    nan_is_last = keys.dtype.is_float and not descending
    padded = keys.pad([(0, -size % length)], nan if nan_is_last else _last(keys, descending))
    groups = padded.reshape((*rows, -1, length))
    if nan_is_last:
        least = where(groups.isnan(), _last(keys, descending), groups).min(-1)
        best = where(groups.isnan().min(-1), nan, least)
    else:
        best = groups.max(-1) if descending else groups.min(-1)
    chosen = best.materialize().argsort(-1, descending, count)
    chosen = chosen.take_along(chosen.argsort(-1), -1).materialize()  # so that ties keep their order
    places = (chosen[..., None] * length + iota(length)).reshape((*rows, -1))
    return places.take_along(padded.take_along(places, -1).materialize().argsort(-1, descending, count), -1)


def _last(keys: Tensor, descending: bool) -> float:
    """The number that sorts last."""
    return identity_of("max" if descending else "min", keys.dtype)


def exp_sum(x: Tensor, axis: int) -> Tensor | None:
    """Reads long columns once: each stretch is summed against its own maximum, and rescaled afterwards."""
    size, columns = x.shape[axis], prod(x.shape[axis + 1 :])
    if size <= _KEPT_COLUMN or columns == 1:
        return None
    padded = _in_stretches(x.reshape((-1, size, columns)))
    each = _peak_and_excess(padded.reshape((-1, _STRETCH, columns)), 0).materialize()
    peaks, excesses = _in_stretches(each.reshape((padded.shape[0], -1, 2 * columns))).split([columns] * 2, 2)
    total = _peak_and_excess(peaks, where(peaks.eq(-inf), 0, excesses))  # a stretch of -inf has NaN
    return total.materialize().reshape((*x.shape[:axis], 2, *x.shape[axis + 1 :]))


def _in_stretches(x: Tensor) -> Tensor:
    return x.pad([(0, -x.shape[1] % _STRETCH), (0, 0)], -inf)


def _peak_and_excess(x: Tensor, excesses: Tensor | int) -> Tensor:
    """Along the middle axis, where each element weighs `(1 + excess) * exp(x)`."""
    peak = x.max(1, keepdims=True)
    shifted = x - peak
    is_peak = shifted.eq(0)
    others = where(is_peak, excesses, shifted.exp() * (excesses + 1)).sum(1, keepdims=True)
    return concat([peak, others + (is_peak.to(others.dtype).sum(1, keepdims=True) - 1)], 1)
