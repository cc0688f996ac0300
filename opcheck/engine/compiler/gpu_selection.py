"""The first few places of a sort on the GPU, without the many passes through memory of a sorting network."""

from math import isqrt, nan

from opcheck.engine.compiler.rewrite import ranked_order
from opcheck.engine.target import identity_of
from opcheck.engine.tensor import Tensor, iota, where

_RANKED_UP_TO = 512
_MOST_SELECTED = _RANKED_UP_TO // 4  # so that a longer row makes groups of two or more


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
