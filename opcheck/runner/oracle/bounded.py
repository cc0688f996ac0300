"""A value with a bound on how far an honest implementation's value may lie from it."""

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType

_LARGE_PRODUCT = 1 << 22  # multiplications


@dataclass(slots=True, eq=False)
class Bounded:
    """What the oracle holds for a tensor.

    `error` has the value's shape. None means that the value is exact, and infinity that it is undecided.
    A negative entry marks an element that arithmetic produced without rounding: its size still counts
    toward an allowance, since another formula may round there, but it puts no decision in doubt.
    """

    value: Array
    dtype: DType  # the declared type; a float's `value` is usually wider
    error: Array | None = None
    overflows: bool = False  # some element is finite here, but beyond the declared type's range
    source: "tuple[str, list[Bounded], tuple[Any, ...]] | None" = None  # the primitive, where a rule needs it
    leaps: bool = False  # some error is a whole step from a decision in doubt, and may be taken in full

    def bound(self) -> Array:
        return np.zeros(self.value.shape) if self.error is None else np.asarray(np.abs(self.error))

    def signed_error(self) -> Array:
        return np.zeros(self.value.shape) if self.error is None else self.error

    def doubt(self) -> Array:
        """The part of the error that can move the value across a threshold."""
        return np.zeros(self.value.shape) if self.error is None else np.asarray(np.maximum(self.error, 0))

    def saturated(self) -> Array:
        """The value as its declared type would hold it, as far as range goes."""
        return saturate(self.value, self.dtype) if self.overflows else self.value


@dataclass(frozen=True)
class Precision:
    """What one step in a float type may cost."""

    dtype: DType
    step: float  # relative, for an arithmetic operation
    function: float  # relative, for a transcendental function
    accumulator: float  # `step` in the type that long sums are usually kept in
    underflow: float  # absolute


@cache
def precision(dtype: DType) -> Precision:
    info = ml_dtypes.finfo(dtype.numpy)
    eps = float(info.eps)
    # In float64 the oracle's own rounding is as large as the backend's.
    step, function = (1.5, 2) if info.bits < 32 else (2, 4) if info.bits == 32 else (4, 8)
    # Hardware that flushes denormals does so for the types with float32's range or more.
    underflow = info.smallest_normal if info.nexp >= 8 else info.smallest_subnormal
    accumulator = step * eps if info.bits >= 32 else precision(dtypes.FLOAT32).step
    return Precision(dtype, step * eps, function * eps, accumulator, float(underflow))


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in ("float", "complex")


def wide(value: Array) -> Array:
    return value if value.dtype.kind == "c" else value.astype(np.float64, copy=False)


def saturate(value: Array, dtype: DType) -> Array:
    return np.where(np.abs(value) > dtype.max, value * np.inf, value) if dtype.is_float else value


def together(a: Array, b: Array, dtype: DType) -> Array:
    """Independent errors add in quadrature. `hypot` is slow, and only float64's squares need it."""
    if dtype.bits > 32:
        return np.hypot(a, b)
    squares = np.asarray(a * a + b * b)
    return np.sqrt(squares, out=squares)


def product_of_sizes(a: Array, b: Array, *, roughly: bool) -> tuple[Array, Array, Array]:
    """The sizes of both matrices' elements, and the product of those.

    A bound needs few digits. So `roughly` takes a large product in float32, unless that type's range shows.
    """
    if roughly and a.size * b.shape[-1] >= _LARGE_PRODUCT and a.dtype == b.dtype == np.float64:
        size_a, size_b = (np.abs(x, dtype=np.float32) for x in (a, b))
        product = size_a @ size_b
        if product.max() < 2**24 and (product.min() > 1e-30 or _is_normal(size_a, size_b)):
            return size_a, size_b, wide(product)
    size_a, size_b = np.abs(wide(a)), np.abs(wide(b))
    return size_a, size_b, size_a @ size_b


def _is_normal(a: Array, b: Array) -> bool:
    """Whether no product of two elements underflows."""
    return prod(float(x.min(initial=1, where=x > 0)) for x in (a, b)) > 1e-37


def distance(a: Array, b: Array) -> Array:
    """The absolute difference. NaN is no distance from NaN, and infinitely far from anything else."""
    gap = np.abs(wide(a) - wide(b))
    if (undefined := np.isnan(gap)).any():
        same = (a == b) | ((a != a) & (b != b))
        return np.where(undefined, np.where(same, 0, np.inf), gap)
    return np.asarray(gap)


def is_representable(value: Array, dtype: DType) -> Array:
    """Whether a step that gave this float64 value would have been exact in `dtype`."""
    if dtype is dtypes.FLOAT64:  # trailing zero bits are the only sign that nothing was rounded away
        return np.asarray((value.astype(np.float32) == value) | ((value % 1 == 0) & (np.abs(value) < 2**53)))
    return np.asarray(value.astype(dtype.numpy).astype(value.dtype) == value)
