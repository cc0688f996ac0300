"""One value as the noisy copies of a model have it, and the allowance that follows from their spread."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.runner.cases.case import Allowance, Value
from opcheck.runner.oracle.bounded import distance
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array

MARGIN = 4  # times an element's spread
JUMP_MARGIN = 1.5  # times the tensor's largest spread, where a jump could have landed on any element
NONLINEAR = 0.1  # an allowance of this share of the values is past the range where errors simply add up

_SAMPLE = 2048  # elements that stand for a tensor


@dataclass(frozen=True)
class Spread:
    copies: list[Any]  # none if they would all be the value itself
    own: Any  # the allowance of the node that computed it
    jumped: bool = False  # some copy rounded to another integer, or took another side of a threshold
    amount: bool = False  # if it holds integers, they are quantised numbers rather than indices or labels
    fresh: bool = False  # that node's inputs were exact, so `own` is all that it may be off by
    share: float = 0.0  # about its `looseness`
    cause: str = ""  # the node from which on that share has been large
    lost_for: int = 0  # nodes in a row, up to this one, at which the errors were about as large as the values

    def allowance(self, value: Value) -> Allowance:
        if self.fresh:
            return self.own
        return compact(value, _allowance(value, self.copies, self.own, self))

    def sampled_looseness(self, value: Value) -> float:
        if not isinstance(value, np.ndarray):
            return 0.0
        places = np.arange(0, value.size, _stride(value))
        if self.jumped and value.size and (is_float(value) or self.is_sum(value)):
            with np.errstate(all="ignore"):  # the largest jump sets a floor, so it must be in the sample
                places = np.append(places, [distance(copy, value).argmax() for copy in self.copies]).astype(
                    int
                )
        few, *copies = (x.take(places) for x in (value, *self.copies))
        own = None if self.own is None else np.broadcast_to(self.own, value.shape).flat[places]
        allowance = _allowance(few, copies, own, self)
        return looseness(few.astype(np.float64) if self.is_sum(value) else few, allowance)

    def is_sum(self, value: Value) -> bool:
        """Whether these are sums of quantised numbers, whose errors count by their share as a float's do."""
        return self.amount and getattr(value, "itemsize", 0) > 1

    def drift(self, value: Any) -> float:
        """How far the last copy is off in a typical element, as a share of its size."""
        few = sample(value)
        with np.errstate(all="ignore"):
            return looseness(few, distance(sample(self.copies[-1]), few))


def compact(value: Value, allowance: Allowance) -> Allowance:
    """Float64 allowances would be most of the cache, and most of the work of adding noise."""
    if isinstance(allowance, np.ndarray) and allowance.size > _SAMPLE and eps(value) > dtypes.FLOAT64.eps:
        with np.errstate(over="ignore"):
            return allowance.astype(np.float32) if is_float(value) else allowance
    return allowance


def looseness(value: Value, allowance: Allowance) -> float:
    """The allowance of a typical element, as a share of its size. At 1, zeros would pass for the answer."""
    if allowance is None:
        return 0.0
    if isinstance(value, list):
        limits = allowance if isinstance(allowance, list) else [allowance] * len(value)
        return max(map(looseness, value, limits), default=0.0)
    array = np.array(list(value.values())) if isinstance(value, dict) else np.asarray(value)
    limit = sample(np.broadcast_to(np.asarray(allowance), array.shape))
    if not is_float(array):
        return np.inf if 2 * np.isinf(limit).sum() > limit.size else 0.0
    size = np.abs(sample(array).astype(np.float64))
    counted = ((size > 0) & np.isfinite(size)) | np.isinf(limit)
    with np.errstate(all="ignore"):
        shares = np.where(np.isinf(limit), np.inf, limit / size)[counted]
    return _median(shares) if len(shares) else 0.0


def _allowance(value: Any, copies: list[Any], own: Any, state: Spread) -> Allowance:
    if value is None:
        return None
    if isinstance(value, list):
        limits = own if isinstance(own, list) else [own] * len(value)
        return [_allowance(x, [c[i] for c in copies], limits[i], state) for i, x in enumerate(value)]
    if isinstance(value, dict):
        columns = [np.array(list(entries.values())) for entries in (value, *copies)]
        return np.asarray(np.max(_allowance(columns[0], columns[1:], None, state), initial=0))  # type: ignore[arg-type]
    dtype = dtypes.from_numpy(value.dtype)
    allowed = np.zeros(value.shape) if own is None else np.maximum(own, np.zeros(value.shape))
    if dtype.kind not in ("float", "complex") and not (dtype.is_integer and state.amount):
        for copy in copies:
            allowed = np.where(copy != value, np.inf, allowed)
        return allowed
    with np.errstate(all="ignore"):
        spread = np.zeros(value.shape)
        for copy in copies:
            spread = np.maximum(spread, distance(copy, value))
        moved = (spread > 0) & (spread < np.inf)
        if not moved.any():
            return np.asarray(np.maximum(allowed, spread))
        # A few copies may all leave one element nearly still, so each gets at least what a typical one does.
        size = np.abs(value.astype(np.complex128 if dtype.kind == "complex" else np.float64))
        typical, relative = (_median(sample(x[moved])) for x in (spread, spread / size))
        floor = np.fmax(typical, np.where(np.isfinite(size * relative), size * relative, 0))
        anywhere = spread[moved].max()
    if dtype.is_integer:
        return np.asarray(np.maximum(allowed, np.floor(JUMP_MARGIN * anywhere)))
    allowed = np.maximum(allowed, MARGIN * np.maximum(spread, floor))
    if state.jumped or MARGIN * relative > NONLINEAR:
        allowed = np.maximum(allowed, JUMP_MARGIN * anywhere)
    return np.asarray(allowed)


def _median(values: Array) -> float:
    return float(np.sort(values)[len(values) // 2])  # several times as quick as NumPy's


def sample(array: Array) -> Array:
    return array.flat[:: _stride(array)]


def _stride(array: Array) -> int:
    return array.size // _SAMPLE | 1  # an odd one meets every channel


def eps(value: Value) -> float:
    """1 for anything but a float tensor."""
    if not isinstance(value, np.ndarray):
        return 1.0
    dtype = dtypes.from_numpy(value.dtype)
    return min(dtype.eps, 0.5) if dtype.is_float else 1.0


def is_float(value: Value) -> bool:
    return eps(value) < 1
